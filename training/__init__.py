"""Datasets, encoders, models, the training loop and evaluation. Private: use `gcbm_serve.train`."""
