"""A tuned bundle beside its peers, on the test split."""
