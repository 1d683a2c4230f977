"""The one image decoder, for training and serving alike."""

import io
import os
import stat
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from gcbm_serve.errors import ImageError, first_line
from gcbm_serve.images.codecs import jpeg, tiff
from gcbm_serve.images.codecs.dicom import open_dicom
from gcbm_serve.images.codecs.footprint import decoding_bytes
from gcbm_serve.images.codecs.tiff_pages import open_tiff
from gcbm_serve.images.formats import FORMATS, HEAD_BYTES, Format, is_dicom, why_unread
from gcbm_serve.images.picture import QUARTER_TURNS, UPRIGHT, Picture, upright_view
from gcbm_serve.images.samples import RawImage, Samples, Stack, Windows
from gcbm_serve.images.stacks import ANIMATIONS, Unchosen, animation, chosen
from gcbm_serve.records.foreign import as_array, is_tensor

ImageSource = str | os.PathLike[str] | bytes | io.RawIOBase | Image.Image | NDArray[Any]

MAX_PIXELS = 120_000_000
"""Room for the 108-megapixel cameras of phones."""
MAX_ASPECT_RATIO = 100
"""Resizing by the shorter side multiplies the pixels by this ratio, however small the file."""

_PHONE_DECODERS = ("AVIF", "HEIF")
_DECODERS = tuple(one.decoder for one in FORMATS if one.decoder and one.decoder not in _PHONE_DECODERS)
_NORMALISED = 4  # Standard deviations. An image from 0 to 255 is brighter than this somewhere.
_PLAIN_EXIF_BYTES = 1 << 16  # What a JPEG's segment holds.

# Pillow warns from 89 megapixels on. `max_pixels` is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: tuple[int, int]
    peak_bytes: int
    """An estimate of the memory that `decode_picture` will take."""
    may_go_on: bool = False
    """Whether more of it may follow the pixels, as a PNG's chunks do."""


def decode_picture(
    source: ImageSource,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
    windows: Windows | None = None,
    stack: str | None = None,
) -> Picture:
    """From a path, a file's bytes, a PIL image or an array.

    With `least_side`, a JPEG file is decoded at a half, a quarter or an eighth of its size, if both sides
    stay that long. `Preprocessing` explains `windows` and `stack`, and its `picture` gives a model's own.
    """
    with _opened(source, max_pixels, least_side, stack) as opened:
        decoded = _decoded(opened, source)
        return _picture(decoded.as_image(windows or {}) if isinstance(decoded, Samples) else decoded, opened)


def decode_before_window(source: ImageSource, stack: str | None = None) -> Picture | Samples:
    """As `decode_picture`, but of an image that a window applies to it gives the samples, upright."""
    with _opened(source, MAX_PIXELS, stack=stack) as opened:
        decoded = _decoded(opened, source)
        if isinstance(decoded, Samples) and decoded.kind != "uint8":
            turn, alpha = _turn_of(opened), decoded.alpha
            alpha = None if alpha is None else upright_view(alpha, turn)
            return replace(decoded, values=upright_view(decoded.values, turn), alpha=alpha)
        return _picture(decoded.as_image({}) if isinstance(decoded, Samples) else decoded, opened)


def decode_image(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """The whole picture: upright, in 8-bit sRGB, and laid on a ground where it is transparent."""
    return decode_picture(source, max_pixels).crop()


def read_header(
    source: ImageSource, max_pixels: int = MAX_PIXELS, least_side: int | None = None, stack: str | None = None
) -> Header:
    """Of a file or an array. It refuses some that only cost too much."""
    if isinstance(source, io.RawIOBase):
        with _as_image_error(source):
            jpeg.check_exif(cast(IO[bytes], source))
    with _opened(source, max_pixels, least_side, stack) as opened:
        if isinstance(opened, RawImage):
            return Header(opened.size, opened.peak_bytes)
        return Header(opened.size, decoding_bytes(opened, _file_of(opened)), opened.format == "PNG")


def format_of(content: bytes) -> Format:
    with _opened(content, sys.maxsize) as opened:
        decoder = "JPEG" if opened.format == "MPO" else opened.format
        return next(one for one in FORMATS if one.decoder == decoder)


def decode_mask(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """Upright and of one bit: set where the source is neither zero nor transparent."""
    with _opened(source, max_pixels) as opened:
        if isinstance(opened, Unchosen):
            raise ValueError(f"it holds {opened.holds}, and a mask must be one image")
        values: NDArray[Any]
        if isinstance(opened, RawImage):
            values, alpha = (samples := opened.read()).values, samples.alpha
        else:
            # A palette's first entry is the background, whatever its colour.
            values = np.asarray(opened.convert("RGB") if len(opened.getbands()) > 1 else opened)
            alpha = np.asarray(opened.convert("RGBA"))[..., 3] if opened.has_transparency_data else None
        is_lossy = opened.format in ("JPEG", "MPO")
        marked = np.atleast_3d(values > (values.max() // 2 if is_lossy else 0)).any(2)
        if alpha is not None and not alpha.all():  # A layer that was drawn on, perhaps in black.
            marked = marked & (alpha > 0) if (marked & (alpha > 0)).any() else alpha > 0
        mask, turn = Image.fromarray(marked), _turn_of(opened)
        return mask if turn is None else mask.transpose(turn)


def image_size(source: ImageSource, max_pixels: int = MAX_PIXELS, upright: bool = False) -> tuple[int, int]:
    """The width and height as stored, from the header alone. To find them `upright`, a PNG is decoded."""
    with _opened(source, max_pixels) as opened:
        is_upright = isinstance(opened, TiffImagePlugin.TiffImageFile)  # Pillow gives its size so.
        is_turned = upright and not is_upright and _turn_of(opened) in QUARTER_TURNS
        return opened.size[::-1] if is_turned else opened.size


def deep_samples(source: ImageSource, stack: str | None = None) -> Samples | None:
    """What a window applies to. None, and at little cost, for an image of 8 bits."""
    with _opened(source, MAX_PIXELS, stack=stack) as opened:
        samples = opened.read() if isinstance(opened, RawImage) else tiff.deep_samples(opened)
        return samples if samples and samples.kind != "uint8" else None


def _decoded(opened: Image.Image | RawImage, source: ImageSource) -> Image.Image | Samples:
    if samples := opened.read() if isinstance(opened, RawImage) else tiff.deep_samples(opened):
        if samples.kind == "float" and not samples.examined().size:
            raise ValueError("all its values are nan or infinite")
        return samples
    assert isinstance(opened, Image.Image)
    if opened is not source and jpeg.is_worth_packing(opened):
        (file := _file_of(opened)).seek(0)
        (packed := jpeg.PackedJpeg(file)).load()
        return packed
    opened.load()
    return opened.convert("RGB") if tiff.has_stray_band(opened) else opened


def _picture(image: Image.Image, opened: Image.Image | RawImage) -> Picture:
    picture = Picture(image, opened.info, _turn_of(opened))
    if image.mode != "RGB" or "transparency" in image.info:
        picture.crop((0, 0, 1, 1))  # What can't become RGB is to fail here, as the file's fault.
    return picture.visible()


@contextmanager
def _opened(
    source: object, max_pixels: int, least_side: int | None = None, stack: str | None = None
) -> Iterator[Image.Image | RawImage]:
    """An image within the limits, of which only the header was read."""
    with _as_image_error(source), ExitStack() as files:
        opened: Image.Image | RawImage | Stack
        if isinstance(source, Image.Image):
            _check_single(opened := source)
        elif isinstance(source, np.ndarray):
            opened = _open_array(source)
        elif is_tensor(source):
            opened = _open_array(_channels_last(as_array(source)))
        elif isinstance(source, bytes | bytearray | memoryview):
            opened = _open_file(io.BytesIO(source), max_pixels)
        elif isinstance(source, io.RawIOBase):
            source.seek(0)
            opened = _open_file(cast(IO[bytes], source), max_pixels)
        elif isinstance(source, str | os.PathLike):
            if not stat.S_ISREG(Path(source).stat().st_mode):
                raise ValueError("it is not a file")
            opened = _open_file(files.enter_context(Path(source).open("rb")), max_pixels)
        else:
            raise TypeError(
                f"expected a path, bytes, a PIL image, a NumPy array or a tensor, not {type(source).__name__}"
            )
        if isinstance(opened, Stack):
            opened = chosen(opened, stack, max_pixels)
        _check_size(opened.size, max_pixels)
        if least_side and isinstance(opened, Image.Image) and opened is not source:
            opened.draft(None, (least_side, least_side))
        yield opened


@contextmanager
def _as_image_error(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Decoders meet damaged files with errors of nearly every type.
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
        raise ImageError(f"Can't read {name}: {first_line(error)}.") from error


def _open_file(file: IO[bytes], max_pixels: int) -> Image.Image | Stack:
    if not (head := file.read(HEAD_BYTES)):
        raise ValueError("the file is empty")
    if is_dicom(head):
        return open_dicom(file)
    if tiff.is_tiff(head):
        return open_tiff(file)
    try:
        image = Image.open(file, formats=_phone_formats() if head[4:8] == b"ftyp" else _DECODERS)
    except UnidentifiedImageError as error:
        raise ValueError(why_unread(head)) from error
    except Image.DecompressionBombError as error:
        limit = min(max_pixels, 2 * (Image.MAX_IMAGE_PIXELS or max_pixels))
        raise ValueError(f"it has more than the limit of {limit:,} pixels") from error
    return animation(image) if image.format in ANIMATIONS else image


def _check_single(image: Image.Image) -> None:
    """A PIL image is at its file's first frame unless the caller chose another. A closed one has no other."""
    file = getattr(image, "_fp", None)  # Where Pillow keeps a file of several frames, once one is loaded.
    if image.tell() or not (file is None or (isinstance(file, io.IOBase) and not file.closed)):
        return
    stack = open_tiff(cast(IO[bytes], file)) if file and image.format == "TIFF" else None
    stack = animation(image) if image.format in ANIMATIONS else stack
    if stack and (stack.frames > 1 or not stack.has_colours):
        raise ValueError("it is a PIL image of several frames. Give its file, or one frame's .copy()")


def _file_of(image: Image.Image) -> IO[bytes]:
    return cast(IO[bytes], cast(ImageFile.ImageFile, image).fp)


@cache
def _phone_formats() -> tuple[str, ...]:
    """HEIC and AVIF share a container. Their decoders load when the first such file comes."""
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    return tuple(name for name in _PHONE_DECODERS if name in Image.OPEN)


def _channels_last(tensor: NDArray[Any]) -> NDArray[Any]:
    """As torchvision has them: channels first, and floats from 0 to 1."""
    if tensor.dtype.kind == "f" and tensor.size:
        if not 0 <= tensor.min() <= tensor.max() <= 255 or 1 < tensor.max() < _NORMALISED:
            raise ValueError(
                "this tensor seems normalised. Give values from 0 to 1: the model normalises them"
            )
        tensor = (tensor * (255 if tensor.max() <= 1 else 1)).round().astype(np.uint8)
    return np.moveaxis(tensor, 0, -1) if tensor.ndim == 3 and len(tensor) in (1, 3, 4) else tensor


def _open_array(array: NDArray[Any]) -> RawImage:
    """An array declares nothing, and its integers are mostly bytes that arithmetic has widened."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and not (array.ndim == 3 and array.shape[2] in (3, 4)):
        raise ValueError(
            f"an array must be [H, W] or [H, W, C] with 1, 3 or 4 channels last, not {list(array.shape)}"
        )
    if array.dtype.kind not in "biuf":
        raise ValueError(f"its values are {array.dtype}, not numbers")
    if array.dtype == bool:
        array = array * np.uint8(255)
    span = None if array.dtype.kind == "u" and array.itemsize == 2 else (0, 256)
    size = array.shape[1], array.shape[0]
    return RawImage(size, lambda: Samples.of(array, span=span), 2 * array.size + 4 * size[0] * size[1])


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    width, height = size
    if not width or not height:
        raise ValueError(f"it is empty ({width} x {height} pixels)")
    if width * height > max_pixels:
        raise ValueError(f"{width} x {height} is more than the limit of {max_pixels:,} pixels")
    if max(size) > MAX_ASPECT_RATIO * min(size):
        raise ValueError(f"{width} x {height} is past the aspect ratio limit of {MAX_ASPECT_RATIO} to 1")


def _turn_of(image: Image.Image | RawImage) -> Image.Transpose | None:
    if isinstance(image, RawImage):
        return UPRIGHT.get(image.info.get("orientation") or 1)
    with suppress(Exception):  # Damaged metadata is no reason to refuse sound pixels.
        if len(exif := image.info.get("exif", b"").removeprefix(b"Exif\0\0")) > _PLAIN_EXIF_BYTES:
            tiff.check_tags(io.BytesIO(exif), exif[:16])
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None
