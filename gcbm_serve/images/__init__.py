"""From an image's file to the pixels that a model reads."""
