"""Batch jobs. `job.score` runs one, and `results.open_job` reads what it wrote."""
