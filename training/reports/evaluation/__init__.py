"""`gcbm evaluate`: a model's measures as `metrics.json` and a report."""
