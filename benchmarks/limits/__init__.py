"""What one request within the limits can cost a worker."""
