import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import MAX_PIXELS, decode_before_window, decode_image, image_size

pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")

# Not square, and unlike itself under every turn and flip.
QUADRANTS = np.array([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [230, 230, 40]]], np.uint8)
PIXELS = QUADRANTS.repeat(32, axis=0).repeat(48, axis=1)
PICTURE = Image.fromarray(PIXELS)
# The same picture, stored on its side with a rotation, as a phone stores it.
HEIC = (Path(__file__).parent / "samples/quadrants_turned.heic").read_bytes()


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png(width, height, depth=8, colour=0, rows=b""):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def assert_shows(image, expected, tolerance=5):
    assert image.mode == "RGB"
    assert np.asarray(image).shape == expected.shape
    assert np.abs(np.asarray(image).astype(int) - expected).mean() <= tolerance


FILES = {
    "jpeg": saved(PICTURE, "JPEG", quality=95),
    "progressive jpeg": saved(PICTURE, "JPEG", quality=95, progressive=True),
    "cmyk jpeg": saved(PICTURE.convert("CMYK"), "JPEG", quality=95),
    "multi-picture jpeg": saved(PICTURE, "MPO", quality=95, save_all=True, append_images=[PICTURE.reduce(8)]),
    "png": saved(PICTURE, "PNG"),
    "palette png": saved(PICTURE.quantize(4), "PNG"),
    "opaque alpha png": saved(PICTURE.convert("RGBA"), "PNG"),
    "16-bit colour png": png(96, 64, 16, 2, b"".join(b"\0" + row.repeat(2).tobytes() for row in PIXELS)),
    "webp": saved(PICTURE, "WEBP", lossless=True),
    "tiff": saved(PICTURE, "TIFF"),
    "bmp": saved(PICTURE, "BMP"),
    "gif": saved(PICTURE, "GIF"),
    "avif": saved(PICTURE, "AVIF", quality=95),
    "heic": HEIC,
    "jpeg 2000": saved(PICTURE, "JPEG2000"),
    "ppm": saved(PICTURE, "PPM"),
}


@pytest.mark.parametrize("form", FILES)
def test_content_decides_the_format(form, tmp_path):
    path = tmp_path / "wrong name.png"
    path.write_bytes(FILES[form])
    for source in (path, str(path), FILES[form], bytearray(FILES[form])):
        assert_shows(decode_image(source), PIXELS)


@pytest.mark.parametrize("form", FILES)
def test_truncated_file_is_refused(form, tmp_path):
    path = tmp_path / "cut.jpg"
    kept = 0.4 if form == "multi-picture jpeg" else 0.8  # Into the first picture.
    path.write_bytes(FILES[form][: int(kept * len(FILES[form]))])
    for read in (decode_image, decode_before_window):
        with pytest.raises(ImageError, match=r"cut\.jpg"):
            read(path)


def test_bytes_after_a_jpeg_are_harmless(tmp_path):
    path = tmp_path / "motion photo.jpg"
    path.write_bytes(FILES["jpeg"] + b"a video follows")
    assert_shows(decode_image(path), PIXELS)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    tagged = PICTURE.copy()
    tagged.info["exif"] = exif.tobytes()
    upright = np.asarray(ImageOps.exif_transpose(tagged))
    file = saved(PICTURE, format, exif=exif)
    assert_shows(decode_image(file), upright)
    assert_shows(decode_image(Image.open(io.BytesIO(file))), upright)
    assert_shows(decode_image(decode_image(file)), upright)


def test_damaged_exif_is_ignored():
    assert_shows(decode_image(saved(PICTURE, "PNG", exif=b"Exif\0\0nonsense")), PIXELS, 0)


def test_greyscale_jpeg():
    grey = PICTURE.convert("L")
    assert_shows(decode_image(saved(grey, "JPEG")), np.asarray(grey.convert("RGB")))


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("TIFF", "i4")]
)
def test_16_bit_is_scaled_and_not_clipped(format, dtype):
    ramp = np.arange(256).reshape(16, 16)
    image = decode_image(saved(Image.fromarray((ramp * 257).astype(dtype)), format))
    assert_shows(image, np.dstack([ramp] * 3), 0)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_shows_white(mode):
    image = Image.new("RGBA", (4, 2))
    image.putpixel((0, 0), (0, 0, 0, 255))
    decoded = decode_image(saved(image.convert(mode), "PNG"))
    assert (decoded.getpixel((0, 0)), decoded.getpixel((1, 0))) == ((0, 0, 0), (255, 255, 255))


@pytest.mark.parametrize(
    "mode", ["1", "L", "LA", "La", "P", "PA", "RGBa", "RGBX", "CMYK", "YCbCr", "HSV", "LAB", "I", "F"]
)
def test_every_pil_mode_becomes_rgb(mode):
    decoded = decode_image(Image.new(mode, (3, 2)))
    assert (decoded.mode, decoded.size) == ("RGB", (3, 2))


@pytest.mark.parametrize(
    "array",
    [
        PIXELS,
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS / 255,
        (PIXELS / 255).astype(np.float16),
        np.asfortranarray(PIXELS),
        np.dstack([PIXELS, np.full((64, 96), 255, np.uint8)]),
    ],
)
def test_arrays(array):
    assert_shows(decode_image(array), PIXELS, 0)


def test_grey_and_boolean_arrays():
    assert_shows(decode_image(PIXELS[..., :1]), PIXELS[..., [0, 0, 0]], 0)
    assert_shows(decode_image(np.eye(2, dtype=bool)), np.dstack([np.eye(2) * 255] * 3), 0)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not JPEG, PNG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not JPEG, PNG"),
        (b"\xff\x0a" + bytes(99), "it is JPEG XL, not"),
        (b"8BPS" + bytes(99), "it is Photoshop"),
        (bytes(344) + b"n+1\0", "it is NIfTI"),
        (saved(PICTURE, "TGA"), "it is Targa"),
        (saved(PICTURE, "ICO"), "it is an icon"),
        (b"version https://git-lfs.github.com/spec/v1", "it is a Git LFS pointer"),
        (b"no image at all", "it is damaged, or not JPEG"),
        (png(12_000, 12_000), "12000 x 12000 is more than the limit of 120,000,000"),
        (png(60_000, 60_000), "limit of 120,000,000"),
        (png(1, 20_000), "aspect ratio"),
        ("absent.jpg", "absent.jpg: No such file"),
        (Path(__file__).parent, "not a file"),
        (None, "not NoneType"),
        ([1, 2], "not list"),
        (PIXELS.transpose(2, 0, 1), r"channels last, not \[3, 64, 96\]"),
        (PIXELS[None], "channels last"),
        (PIXELS[:0], "empty"),
        (PIXELS.astype(float), "must lie in 0..1"),
        (PIXELS / 128 - 1, "without normalising"),
        (PIXELS.astype(int) * 2, "must lie in 0..255"),
        (np.full((2, 2), np.nan), "nan"),
        (np.array([["a"]]), "not numbers"),
        (Image.new("RGB", (0, 0)), "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(source)


@pytest.mark.parametrize("source", [FILES["png"], HEIC, PICTURE, PIXELS], ids=["png", "heic", "pil", "array"])
def test_pixel_limit_is_exact(source):
    assert decode_image(source, max_pixels=96 * 64).size == (96, 64)
    with pytest.raises(ImageError, match="limit of 6,143 pixels"):
        decode_image(source, max_pixels=96 * 64 - 1)


def test_a_108_megapixel_photo_passes_the_size_check(tmp_path):
    assert MAX_PIXELS > 12_000 * 9_000
    path = tmp_path / "large.png"
    path.write_bytes(png(12_000, 9_000))
    assert image_size(path) == (12_000, 9_000)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(sorted(FILES)), st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), min_size=1)
)
def test_a_damaged_file_gives_an_image_or_an_image_error(form, damage):
    file = bytearray(FILES[form])
    for position, byte in damage:
        file[position % len(file)] = byte
    try:
        assert decode_image(bytes(file), max_pixels=100_000).mode == "RGB"
    except ImageError:
        return
