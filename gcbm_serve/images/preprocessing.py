"""The one preprocessor, for training and serving alike."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt, model_validator
from typing_extensions import Self

from gcbm_serve.images.decoding import MAX_PIXELS, ImageSource, decode_image
from gcbm_serve.model.record import Record

Pixels = NDArray[np.uint8]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]


class Preprocessing(Record):
    """How an image becomes `pixels`: a resize to `resize`, then a centre crop to `size` by `size`.

    `mode` says whether the shorter side or both sides go to `resize`. `mean` and `std` apply to values
    in 0..1 inside the model's graph, so a caller never uses them.
    """

    size: PositiveInt
    resize: PositiveInt
    mode: Literal["shorter_side", "squash"] = "shorter_side"
    interpolation: Interpolation = "bicubic"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # Left out when off, because `model_id` and the feature cache hash these fields.
    reduced_jpeg: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether a large JPEG is decoded at a fraction of its size, which keeps twice `resize` or more."""

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if self.size > self.resize:
            raise ValueError(f"a crop of {self.size} doesn't fit an image resized to {self.resize}")
        return self

    def at_size(self, size: int) -> Self:
        """The same field of view at another resolution."""
        return self.model_copy(update={"size": size, "resize": round(self.resize * size / self.size)})

    def __call__(self, source: ImageSource, max_pixels: int = MAX_PIXELS) -> Pixels:
        """Decode, resize and crop one image to uint8 `[size, size, 3]`."""
        image = decode_image(source, max_pixels, 2 * self.resize if self.reduced_jpeg else None)
        width = height = self.resize
        if self.mode == "shorter_side":
            width, height = (self.resize * side // min(image.size) for side in image.size)
        left, top = (width - self.size) // 2, (height - self.size) // 2
        # Each pass rounds, and which one Pillow would take first depends on its version.
        resample = Image.Resampling[self.interpolation.upper()]
        strip = image.resize((width, image.height), resample).crop((left, 0, left + self.size, image.height))
        return np.asarray(
            strip.resize((self.size, height), resample).crop((0, top, self.size, top + self.size))
        )
