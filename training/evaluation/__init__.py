"""Metrics, intervention curves and the report."""
