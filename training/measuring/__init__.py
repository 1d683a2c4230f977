"""Held-out images, a model's states for them, and the measures taken on those."""
