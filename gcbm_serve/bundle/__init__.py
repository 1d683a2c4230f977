"""A bundle on disk: its manifest, its engines and its test image."""
