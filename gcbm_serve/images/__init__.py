"""From an image's file to the pixels that a model reads."""

from gcbm_serve.images.decoding import decode_image

__all__ = ["decode_image"]
