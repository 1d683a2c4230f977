"""Keeping what reviewers say, and turning it into a training table. Nothing here needs BentoML."""
