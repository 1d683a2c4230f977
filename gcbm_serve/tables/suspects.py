"""The names in a report's list of labels in doubt, which `gcbm evaluate` writes and `gcbm review` opens."""

SUSPECTS_FILE = "suspects.csv"
METRICS_FILE = "metrics.json"
"""Beside it. It names the model."""
IN_DOUBT, REGION = "in_doubt", "roi"
