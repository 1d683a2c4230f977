"""From a path to a dataset that has been checked and split."""
