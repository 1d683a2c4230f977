"""Drift: whether a model answers now as it did on the data that it was trained with."""
