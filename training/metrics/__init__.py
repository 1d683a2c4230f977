"""Measures of a model's answers.

`classes` and `concepts` score them, and `summary` and `verdict` give the headlines. `intervals` compares two
models. `reviewers` and `interventions` measure corrections. `probe` and `leakage` fit the simple models that
a concept model is held against.
"""
