"""From a user's tables and folders to a listing."""
