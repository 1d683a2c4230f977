"""What data is read into, and what is found on the way."""
