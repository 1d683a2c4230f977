"""The one image decoder, for training and serving alike."""

import io
import os
import stat
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from gcbm_serve.errors import ImageError, first_line
from gcbm_serve.images.formats import FORMATS

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

MAX_PIXELS = 120_000_000
"""Room for the 108-megapixel cameras of phones."""
MAX_ASPECT_RATIO = 100
"""Resizing by the shorter side multiplies the pixels by this ratio, however small the file."""

_PHONE_DECODERS = ("AVIF", "HEIF")
_DECODERS = tuple(format.decoder for format in FORMATS if format.decoder not in _PHONE_DECODERS)
_FORMAT_NAMES = f"{', '.join(format.name for format in FORMATS[:-1])} or {FORMATS[-1].name}"
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns from 89 megapixels on. `max_pixels` is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(
    source: ImageSource, max_pixels: int = MAX_PIXELS, least_side: int | None = None
) -> Image.Image:
    """An upright 8-bit RGB image from a path, a file's bytes, a PIL image or an array.

    A transparent image is laid on white. Of several frames, the first is taken. With `least_side`, a JPEG
    file is decoded at a half, a quarter or an eighth of its size, if both sides stay that long.
    """
    with _explained(source):
        if isinstance(source, np.ndarray):
            return _to_rgb(_from_array(source, max_pixels))
        if isinstance(source, Image.Image):
            _check_size(source.size, max_pixels)
            return _decode(source)
        with _opened(source, max_pixels) as (image, _):
            if least_side:
                image.draft(None, (least_side, least_side))
            return _decode(image)


def check_image(path: Path, max_pixels: int = MAX_PIXELS) -> None:
    """Raise what `decode_image` would, sparing the decoding of a JPEG or PNG that begins and ends well."""
    with _explained(path), _opened(path, max_pixels) as (image, file):
        if ending := _ENDINGS.get(image.format or ""):
            file.seek(-len(ending), os.SEEK_END)
            if file.read() == ending:
                return
        _decode(image)


@contextmanager
def _explained(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders meet damaged files with errors of nearly every type.
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
        raise ImageError(f"Can't read {name}: {first_line(error)}.") from error


@contextmanager
def _opened(source: object, max_pixels: int) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """An image within the limits, of which only the header was read, and its file."""
    with ExitStack() as stack:
        file: IO[bytes]
        if isinstance(source, bytes | bytearray | memoryview):
            file = io.BytesIO(source)
        elif isinstance(source, str | os.PathLike):
            if not stat.S_ISREG(Path(source).stat().st_mode):
                raise ValueError("it is not a file")
            file = stack.enter_context(Path(source).open("rb"))
        else:
            raise TypeError(
                f"expected a path, bytes, a PIL image or a NumPy array, not {type(source).__name__}"
            )
        head = file.read(12)
        if not head:
            raise ValueError("the file is empty")
        try:
            image = Image.open(file, formats=_phone_formats() if head[4:8] == b"ftyp" else _DECODERS)
        except UnidentifiedImageError as error:
            raise ValueError(f"it is damaged, or not {_FORMAT_NAMES}") from error
        except Image.DecompressionBombError as error:
            limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or max_pixels))
            raise ValueError(f"it has more than the limit of {limit:,} pixels") from error
        _check_size(image.size, max_pixels)
        yield image, file


@cache
def _phone_formats() -> tuple[str, ...]:
    """HEIC and AVIF share a container. Their decoders load when the first such file comes."""
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    return tuple(name for name in _PHONE_DECODERS if name in Image.OPEN)


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if not width or not height:
        raise ValueError(f"it is empty ({width} x {height} pixels)")
    if width * height > max_pixels:
        raise ValueError(f"{width} x {height} is more than the limit of {max_pixels:,} pixels")
    if max(size) > MAX_ASPECT_RATIO * min(size):
        raise ValueError(f"{width} x {height} is past the aspect ratio limit of {MAX_ASPECT_RATIO} to 1")


def _decode(image: Image.Image) -> Image.Image:
    image.load()
    turn = None
    with suppress(Exception):  # Damaged metadata is no reason to refuse sound pixels.
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    rgb = _to_rgb(image)
    if turn is not None:
        rgb = rgb.transpose(turn)
        rgb.info = {}  # Without the tag, decoding the result again doesn't turn it twice.
    return rgb


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255. Its mode I holds 16-bit files too.
        samples = np.asarray(image)
        deep = image.mode == "I" and samples.min() >= 0 and samples.max() <= 65535
        image = Image.fromarray(
            _to_bytes(samples.astype(np.uint16) if deep and samples.max() > 255 else samples)
        )
    if image.has_transparency_data:
        layer = image.convert({"La": "LA"}.get(image.mode, "RGBA")).convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(layer, mask=layer)
        return white
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(array: NDArray[Any], max_pixels: int) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (3, 4)):
        raise ValueError(
            f"an array must be [H, W] or [H, W, C] with 1, 3 or 4 channels last, not {list(array.shape)}"
        )
    _check_size((array.shape[1], array.shape[0]), max_pixels)
    return Image.fromarray(_to_bytes(array))


def _to_bytes(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Samples as 0..255: 16-bit ones from their whole range, floats from 0..1, other integers as they are."""
    kind = samples.dtype.kind
    if samples.dtype == np.uint8:
        return samples
    if kind == "u" and samples.itemsize == 2:
        return np.asarray(samples >> 8, np.uint8)  # As Pillow reduces 16-bit colour.
    if kind not in "biuf":
        raise ValueError(f"its values are {samples.dtype}, not numbers")
    top = 255 if kind in "iu" else 1
    if not (samples.min() >= 0 and samples.max() <= top):
        raise ValueError(
            f"its {samples.dtype} values must lie in 0..{top}, but run from {samples.min():g} to "
            f"{samples.max():g}. Scale them to uint8, without normalising"
        )
    scaled: NDArray[np.uint8] = (samples if top == 255 else np.rint(samples * np.float32(255))).astype(
        np.uint8
    )
    return scaled
