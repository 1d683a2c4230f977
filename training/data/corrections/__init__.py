"""`--add`: reviewers' corrections as training data."""
