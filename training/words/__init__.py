"""Concepts without concept labels: words, their embeddings, and the directions that score them."""
