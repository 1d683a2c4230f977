"""What a client may send, and reading it within those limits."""
