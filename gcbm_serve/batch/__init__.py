"""Batch jobs. `job.score` runs one, and `store.results.open_job` reads what it wrote."""
