"""Where a job's images are, and how their bytes are read."""
