"""Measures of a model's answers, with their intervals."""
