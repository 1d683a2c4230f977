"""Fitting what tells a model's doubtful answers from the rest."""
