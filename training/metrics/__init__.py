"""Measures of a model's answers.

`classes` and `concepts` score them, `intervals` resamples those scores, and `summary`, `results` and
`verdict` give the headlines. `reviewers` and `interventions` measure corrections. `probe` and `leakage` fit
the simple models that a concept model is held against.
"""
