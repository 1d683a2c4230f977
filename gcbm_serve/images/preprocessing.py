"""The one preprocessor, for training and serving alike."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, PositiveInt, model_validator
from typing_extensions import Self

from gcbm_serve.images.decoding import MAX_PIXELS, ImageSource, decode_picture
from gcbm_serve.images.picture import Picture
from gcbm_serve.images.regions import WHOLE, Box, Region, outline_of, pixel_box
from gcbm_serve.images.samples import FEWEST_LEVELS, Window
from gcbm_serve.images.stacks import StackChoice
from gcbm_serve.records.record import Record

Pixels = NDArray[np.uint8]
Fit = Literal["crop", "pad", "squash"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Size = PositiveInt | tuple[PositiveInt, PositiveInt]
"""A square's side, or a width and a height."""

_GLANCE = 32  # Pixels apart. So few tell most images from a blank.


def sides(size: Size) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def size_of(width: int, height: int) -> Size:
    """A square has one spelling, since `model_id` hashes it."""
    return width if width == height else (width, height)


class Preprocessing(Record):
    """How an image becomes `pixels`: a resize to `resize`, then a centre crop to `size`.

    `mode` says whether the image is made to cover `resize` ("shorter_side"), is stretched to it ("squash"),
    or lies within it ("pad"), and then the rest is of the `fill` colour. `mean` and `std` apply to values in
    0..1 inside the model's graph, as `bgr` does, so a caller never uses them.
    """

    size: Size
    resize: Size
    mode: Literal["shorter_side", "squash", "pad"] = "shorter_side"
    interpolation: Interpolation = "bicubic"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    # The rest are left out when off, because `model_id` and the feature cache hash these fields.
    reduced_jpeg: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether a large JPEG is decoded at a fraction of its size, which keeps twice `resize` or more."""
    windows: dict[str, Window] = Field(default_factory=dict, exclude_if=lambda windows: not windows)
    """For each kind of sample of over 8 bits, such as "uint16", the values that become black and white."""
    stack: StackChoice | None = Field(default=None, exclude_if=lambda choice: choice is None)
    """What is read of a file of several frames or channels, such as "max". If unset, those are refused."""
    bgr: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether the encoder reads blue first."""
    roi_margin: float | None = Field(default=None, ge=0, le=10, exclude_if=lambda margin: margin is None)
    """Set if the model was trained on regions: what is kept around one, as a share of its longer side."""
    outline: bool = Field(default=False, exclude_if=lambda on: not on)
    """Whether `pixels` show the shape of the region's mask: outside it, their blue is full."""

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if np.greater(sides(self.size), sides(self.resize)).any():
            raise ValueError(f"a crop of {self.size} doesn't fit an image resized to {self.resize}")
        if not all(-math.inf < low < high < math.inf for low, high in self.windows.values()):
            raise ValueError("a window must run from a lower number to a higher one")
        return self

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image's `pixels`: `[H, W, 3]`."""
        width, height = sides(self.size)
        return height, width, 3

    @property
    def needs_roi(self) -> bool:
        return self.roi_margin is not None

    @property
    def whole(self) -> Box | None:
        """The `roi` that asks this model about a whole image."""
        return WHOLE if self.needs_roi else None

    @property
    def fill(self) -> tuple[int, ...]:
        """The mean colour, which the encoder sees as zero."""
        return tuple(min(255, max(0, round(255 * mean))) for mean in self.mean)

    def summary(self) -> str:
        parts = [f"{self.size if isinstance(self.size, int) else ' x '.join(map(str, self.size))} px"]
        parts += {"pad": ["padded"], "squash": ["squashed"]}.get(self.mode, [])
        parts += [f"{kind} from {low:g} to {high:g}" for kind, (low, high) in self.windows.items()]
        parts += [f"of a stack {self.stack}"] if self.stack else []
        parts += [] if self.roi_margin is None else [f"of a roi with a margin of {self.roi_margin:g}"]
        return ", ".join(parts + ["with its mask's outline"] * self.outline)

    def at_size(self, size: Size) -> Self:
        """The same field of view at another resolution."""
        axes = zip(sides(self.resize), sides(size), sides(self.size), strict=True)
        resize = size_of(*(round(resized * new / old) for resized, new, old in axes))
        return self.model_copy(update={"size": size_of(*sides(size)), "resize": resize})

    def with_crop(self, share: float) -> Self:
        """The centre crop keeps this share of the resized image."""
        return self.model_copy(
            update={"resize": size_of(*(round(side / share) for side in sides(self.size)))}
        )

    def with_fit(self, fit: Fit | None) -> Self:
        """`crop` takes the centre, and the others keep the whole image. None changes nothing."""
        if fit == "crop":
            return self.model_copy(update={"mode": "shorter_side"})
        return self.model_copy(update={"mode": fit, "resize": self.size}) if fit else self

    def picture(
        self, source: ImageSource, max_pixels: int = MAX_PIXELS, least_side: int | None = None
    ) -> Picture:
        """The image as the model sees it before any resizing: upright, in RGB, through its window."""
        return decode_picture(source, max_pixels, least_side, self.windows, self.stack)

    def decode(self, source: ImageSource) -> Image.Image:
        """All of its `picture`."""
        return self.picture(source).crop()

    def placement(self, width: int, height: int) -> tuple[int, int, int, int]:
        """An image's new width and height, and the left and top of `pixels` in it: below 0 to pad."""
        across, down = sides(self.resize)
        if self.mode == "squash":
            width, height = across, down
        elif (across * height < down * width) == (self.mode == "pad"):
            width, height = across, max(1, across * height // width)
        else:
            width, height = max(1, down * width // height), down
        return width, height, int((width - self.shape[1]) / 2), int((height - self.shape[0]) / 2)

    def seen(self, source: ImageSource | Region) -> Image.Image:
        """What is then resized: the decoded image, or its region with the margin."""
        whole, kept = self._opened(source, MAX_PIXELS)
        return whole.crop(kept)

    def window(self, size: tuple[int, int], kept: Box) -> Box:
        """What `pixels` covers of an upright image of this `size`, of which the pixels `kept` are resized.

        It is in fractions of the image's sides, and reaches past 0 or 1 where there is padding.
        """
        across, down = round(kept.right - kept.left), round(kept.bottom - kept.top)
        width, height, left, top = self.placement(across, down)
        x0, x1 = ((kept.left + x / width * across) / size[0] for x in (left, left + self.shape[1]))
        y0, y1 = ((kept.top + y / height * down) / size[1] for y in (top, top + self.shape[0]))
        return Box(x0, y0, x1, y1)

    def framed(self, source: ImageSource | Region, max_pixels: int = MAX_PIXELS) -> tuple[Pixels, Box]:
        """The `pixels` of an image to answer for, and their `window`. A model that `needs_roi` gets one."""
        whole, kept = self._opened(source, max_pixels, self.needs_roi)
        return self._fitted(whole, kept, self._mask(source, whole, max_pixels)), self.window(whole.size, kept)

    def __call__(self, source: ImageSource | Region, max_pixels: int = MAX_PIXELS) -> Pixels:
        """Decode, resize and crop or pad one image to uint8 `shape`. Without a region, it is all of it."""
        whole, kept = self._opened(source, max_pixels)
        return self._fitted(whole, kept, self._mask(source, whole, max_pixels))

    def is_blank(self, pixels: Pixels) -> bool:
        """Whether one image's `pixels` are nearly one colour, within any padding."""
        for part in (pixels[::_GLANCE, ::_GLANCE], pixels):
            if self.mode == "pad":
                shown = (part != self.fill).any(2)
                part = part[shown.any(1)][:, shown.any(0)]
            if part.size and np.ptp(part, axis=(0, 1)).max() >= FEWEST_LEVELS:
                return False
        return True

    def _opened(
        self, source: ImageSource | Region, max_pixels: int, needs_roi: bool = False
    ) -> tuple[Picture, Box]:
        image, roi = (source.image, source.roi) if isinstance(source, Region) else (source, None)
        least_side = 2 * max(sides(self.resize)) if self.reduced_jpeg and roi is None else None
        whole = self.picture(image, max_pixels, least_side)
        return whole, pixel_box(roi, whole.size, self.roi_margin or 0, max_pixels, needs_roi)

    def _mask(self, source: ImageSource | Region, whole: Picture, max_pixels: int) -> Image.Image | None:
        roi = source.roi if isinstance(source, Region) else None
        return outline_of(roi, whole.size, max_pixels) if self.outline else None

    def _fitted(self, whole: Picture, box: Box, mask: Image.Image | None) -> Pixels:
        across, down = round(box.right - box.left), round(box.bottom - box.top)
        width, height, left, top = self.placement(across, down)
        # Each pass rounds, and which one Pillow would take first depends on its version.
        resample, kept = Image.Resampling[self.interpolation.upper()], min(width, self.shape[1])
        strip = Image.new("RGB", (kept, down))
        for at, band in whole.bands(box):
            strip.paste(band.resize((width, band.height), resample), (-max(left, 0), at))
        frame = Image.new("RGB", sides(self.size), self.fill)
        part = strip.resize((kept, height), resample)
        if mask:
            within = np.multiply(box, mask.size * 2) / (whole.size * 2)
            inside = mask.resize((width, height), Image.Resampling.BILINEAR, Box(*within.tolist()))
            part = _outlined(part, inside.crop((max(left, 0), 0, max(left, 0) + kept, height)))
        frame.paste(part, (max(-left, 0), -top))
        return np.asarray(frame)


def _outlined(image: Image.Image, inside: Image.Image) -> Image.Image:
    """The region keeps all its colours, and grey surroundings lose nothing."""
    red, green, blue = image.split()
    return Image.merge("RGB", (red, green, Image.composite(blue, Image.new("L", image.size, 255), inside)))
