"""Whether answers have changed: a new model's from an old one's, or today's from those of its training."""
