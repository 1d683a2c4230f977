"""What a file declares of its values: depth, sign, polarity, bands and colours."""

import io
import json
import struct
import sys

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_image, decode_picture, image_size
from gcbm_serve.images.formats import image_files
from gcbm_serve.images.preprocessing import Preprocessing
from tests.gcbm_serve.images.test_decoding import png, saved

GREY = (np.arange(24 * 32).reshape(24, 32) // 3).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])
WIDE, WIDE_COLOUR = GREY.astype(np.int64), COLOUR.astype(np.int64)


def tiff(values, dtype, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, np.asarray(values).astype(dtype), **options)
    return file.getvalue()


def retagged(file, code, value=None):
    """A TIFF with another value in one tag, or without that tag."""
    tag, changed = tifffile.TiffFile(io.BytesIO(file)).pages[0].tags[code], bytearray(file)
    struct.pack_into("<H", changed, *((tag.offset, 65000) if value is None else (tag.valueoffset, value)))
    return bytes(changed)


def packed_twelve_bits():
    bits = np.unpackbits((WIDE * 16).astype(">u2").view(np.uint8)).reshape(24, 32, 16)[..., 4:]
    return retagged(retagged(tiff(np.packbits(bits).reshape(24, -1), "u1"), 258, 12), 256, 32)


def dicom(values, dtype="<u2", bits=12, colours="MONOCHROME2", syntax=None, **elements):
    dataset, file = pydicom.Dataset(), io.BytesIO()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.asarray(values).astype(dtype), colours, bits)
    dataset.update(elements)
    if syntax:
        dataset.compress(syntax)
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def assert_shows(source, expected, tolerance=1, **options):
    found = np.asarray(decode_picture(source, **options).crop(), int)
    assert np.abs(found - np.atleast_3d(expected)).max() <= tolerance


FOUR_BANDS = np.dstack([COLOUR, GREY])
HOUNSFIELD = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 512}
GREYS = {
    "12 bits, packed": packed_twelve_bits(),
    "12 bits, by the largest value": tiff(WIDE * 16, "u2", extratags=[(281, "H", 1, 4095)]),
    "signed bytes": tiff(WIDE - 128, "i1"),
    "signed 16 bits": tiff(WIDE * 256 - 32768, "i2"),
    "white is zero": tiff(255 - WIDE, "u1", photometric="miniswhite"),
    "white is zero, 16 bits": tiff(65535 - WIDE * 256, "u2", photometric="miniswhite"),
    "doubles": tiff(WIDE / 255, "f8"),
    "10-bit pgm": b"P5 32 24 1023\n" + (WIDE * 4).astype(">u2").tobytes(),
    "16-bit jpeg 2000": saved(Image.fromarray((WIDE * 257).astype("u2")), "JPEG2000"),
    "dicom": dicom(WIDE * 16),
    "dicom, white is zero": dicom(4095 - WIDE * 16, colours="MONOCHROME1"),
    "dicom, signed": dicom(WIDE * 16 - 2048, "<i2"),
    "dicom, with a window": dicom(WIDE * 2 + 1024 - 216, **HOUNSFIELD),
    "dicom, two windows": dicom(WIDE + 100, WindowCenter=[228, 9], WindowWidth=[256, 9]),
    "dicom, window and polarity": dicom(355 - WIDE, colours="MONOCHROME1", WindowCenter=228, WindowWidth=256),
    "dicom, run lengths": dicom(WIDE * 16, syntax=pydicom.uid.RLELossless),
}
COLOURS = {
    "floats": tiff(COLOUR / 255, "f4", photometric="rgb"),
    "16 bits in planes": tiff(np.moveaxis(WIDE_COLOUR * 256, 2, 0), "u2", photometric="rgb", planarconfig=2),
    "an untagged fourth band": retagged(tiff(FOUR_BANDS, "u1", photometric="rgb"), 338),
    "five bands": tiff(np.dstack([FOUR_BANDS, GREY]), "u1", photometric="rgb", extrasamples=[0, 0]),
    "dicom": dicom(COLOUR, "u1", 8, "RGB"),
}


@pytest.mark.parametrize("kind", GREYS)
def test_grey_is_read_as_declared(kind):
    assert_shows(GREYS[kind], GREY)
    assert image_size(GREYS[kind]) == (32, 24)


@pytest.mark.parametrize("kind", COLOURS)
def test_colour_is_read_as_declared(kind):
    assert_shows(COLOURS[kind], COLOUR)


def test_a_window_applies_to_grey_and_to_colour_with_its_low_bytes():
    counts, windows = WIDE_COLOUR * 4 + 29300, {"uint16": (29300, 30324)}
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in counts)
    for source in (png(32, 24, 16, 2, rows), tiff(counts, "u2", photometric="rgb"), counts.astype("u2")):
        assert_shows(source, COLOUR, 0, windows=windows)
        assert decode_picture(source).one_colour() is not None
    assert_shows(tiff(counts[..., 0], "u2"), GREY, 0, windows=windows)


@pytest.mark.parametrize(
    ("dtype", "scale", "hot"), [("i4", 1, 300), ("f4", 1 / 255, 7), ("f4", 1 / 255, np.nan)]
)
def test_one_pixel_does_not_set_the_scale(dtype, scale, hot):
    values = WIDE * scale
    values[0, 0] = hot
    assert np.abs(np.asarray(decode_image(tiff(values, dtype)))[1:, :, 0] - WIDE[1:]).max() <= 1


def linear_profile():
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    struct.pack_into(">5i", profile, profile.index(b"para") + 12, 1 << 16, 1 << 16, 0, 0, 0)
    return bytes(profile)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied_once(format):
    file = saved(Image.new("RGB", (4, 4), (55, 128, 0)), format, icc_profile=linear_profile(), lossless=True)
    for source in (file, Image.open(io.BytesIO(file)), decode_image(file)):
        assert_shows(source, [[[128, 188, 0]]])


def test_a_pngs_gamma_counts_and_a_damaged_profile_does_not():
    (info := PngImagePlugin.PngInfo()).add(b"gAMA", struct.pack(">I", 100_000))
    assert_shows(saved(Image.new("L", (4, 4), 56), "PNG", pnginfo=info), [[128]])
    assert_shows(saved(Image.fromarray(COLOUR), "PNG", icc_profile=b"nonsense"), COLOUR, 0)


@pytest.mark.parametrize("name", packaged_runs())
def test_a_packaged_model_reads_files_as_they_declare(name):
    index = json.loads((packaged_runs()[name] / "run.json").read_text())
    prepare = Preprocessing.model_validate(index["preprocessing"])
    profiled = saved(Image.new("RGB", (4, 4), (55, 128, 0)), "PNG", icc_profile=linear_profile())
    shown = [(file, GREY) for file in GREYS.values()] + [(file, COLOUR) for file in COLOURS.values()]
    for file, expected in [*shown, (profiled, np.full((4, 4, 3), (128, 188, 0), np.uint8))]:
        assert np.abs(prepare(file).astype(int) - prepare(expected)).max() <= 2


def test_without_a_window_sixteen_bits_give_their_high_byte():
    counts = np.random.default_rng(0).integers(0, 1 << 16, (24, 32, 3)).astype("u2")
    assert_shows(tiff(counts, "u2", photometric="rgb"), counts >> 8, 0)
    for source in (counts[..., 0], saved(Image.fromarray(counts[..., 0]), "PNG")):
        assert_shows(source, counts[..., 0] >> 8, 0)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (tiff(np.dstack([GREY] * 6), "u2", photometric="minisblack", planarconfig=1), "it holds 6 channels"),
        (tiff(WIDE * 9.5, "f4"), "or train on such images"),
        (GREYS["dicom"][:-99], "less than expected"),
        (GREYS["dicom"][:400], "DICOM without an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_says_why(source, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(source)


def test_dicom_without_its_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(ImageError, match=r"it is DICOM.*\.\[dicom\].*or convert it"):
        decode_image(GREYS["dicom"])


def test_a_folder_gives_every_format_and_no_thumbnail(tmp_path):
    images = ["a.dcm", "b.JP2", "c.mpo", "d.ppm"]
    for name in [*images, "@eaDir/a.dcm/SYNOPHOTO_THUMB_M.jpg", "#recycle/e.png", "$RECYCLE.BIN/f.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert image_files(tmp_path) == images
