"""A concept layer for each of `FAMILIES`, and its own `ConceptModel` where it is trained in its own way."""
