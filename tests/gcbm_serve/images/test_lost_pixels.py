"""Pixels that transparency, padding or compression could hide, and images that are nearly one colour."""

import io
import struct
import sys
from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_image, deep_samples
from gcbm_serve.images.preprocessing import Preprocessing
from tests.gcbm_serve.images.test_declared import COLOUR, GREY, WIDE, assert_shows, dicom, tiff
from tests.gcbm_serve.images.test_decoding import saved

STROKES = np.where(WIDE % 7 == 0, 255, 0).astype("u1")
OUTSIDE = np.broadcast_to(np.arange(32) < 9, GREY.shape)


def drawn(colour, mode="RGBA"):
    image = Image.new(mode, (32, 24), colour)
    image.putalpha(Image.fromarray(STROKES))
    return image


def from_palette():
    image = Image.fromarray(STROKES // 255)
    image.putpalette([255] * 6)
    return image


WHITE_STROKES = {
    "png": saved(drawn("white"), "PNG"),
    "grey": saved(drawn("white", "LA"), "PNG"),
    "palette": saved(from_palette(), "PNG", transparency=0),
    "webp": saved(drawn("white"), "WEBP", lossless=True),
    "16 bits": saved(Image.fromarray(STROKES * np.uint16(257)), "PNG", transparency=0),
    "planes": tiff([STROKES, STROKES], "u1", photometric="minisblack", planarconfig=2, extrasamples=[1]),
    "array": np.asarray(drawn("white")),
}


@pytest.mark.parametrize("kind", WHITE_STROKES)
def test_white_strokes_are_laid_on_black(kind):
    assert_shows(WHITE_STROKES[kind], STROKES, 0)


def test_all_that_shows_on_white_stays_on_white():
    for colour in ((0, 0, 0), (255, 255, 0), (200, 200, 200)):
        assert_shows(drawn(colour), np.where(STROKES[..., None], colour, 255), 0)
    assert_shows(Image.new("RGBA", (32, 24)), 255, 0)
    assert_shows(saved(Image.fromarray(STROKES * np.uint16(128)), "PNG", transparency=0), 255 - STROKES / 2)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_an_alpha_that_hides_everything_is_not_heeded(format):
    image = Image.fromarray(np.dstack([COLOUR, 0 * GREY]))
    assert_shows(saved(image, format, lossless=True, exact=True), COLOUR, 0)


def test_colours_that_were_multiplied_by_alpha_are_not_darkened_twice():
    planes = np.array([WIDE * 128] * 3 + [np.full_like(WIDE, 32768)])
    assert_shows(tiff(planes, "u2", photometric="rgb", planarconfig=2, extrasamples=[1]), GREY / 2 + 127.5)


def padded(body, padding, dtype, **elements):
    return dicom(np.where(OUTSIDE, padding, body), dtype, 16, **elements)


def unsigned_padding():
    dataset = pydicom.dcmread(io.BytesIO(padded(WIDE, -2000, "<i2")))
    dataset.add_new("PixelPaddingValue", "US", 63536)
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


PADDED = {
    "a value": padded(WIDE, -32768, "<i2", PixelPaddingValue=-32768),
    "a range": padded(WIDE, -3000 - WIDE, "<i2", PixelPaddingValue=-3000, PixelPaddingRangeLimit=-3255),
    "rescaled": padded(
        WIDE + 1024, 65535, "<u2", PixelPaddingValue=65535, RescaleSlope=1, RescaleIntercept=-1024
    ),
    "white is zero": padded(255 - WIDE, 65535, "<u2", PixelPaddingValue=65535, colours="MONOCHROME1"),
    "without its sign": unsigned_padding(),
}


@pytest.mark.parametrize("kind", PADDED)
def test_padding_is_black_and_is_no_value(kind):
    samples = deep_samples(PADDED[kind])
    assert samples.examined().size == np.count_nonzero(~OUTSIDE)
    assert_shows(PADDED[kind], np.where(OUTSIDE, 0, GREY), 0, windows={samples.kind: (0, 256)})


def test_padding_is_black_through_the_files_own_window():
    file = padded(WIDE, 65535, "<u2", PixelPaddingValue=65535, WindowCenter=128, WindowWidth=256)
    assert_shows(file, np.where(OUTSIDE, 0, GREY))


def compressed(values, dtype, bits, syntax, encode, colours="MONOCHROME2"):
    dataset = pydicom.dcmread(io.BytesIO(dicom(values, dtype, bits, "RGB" if values.ndim > 2 else colours)))
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(values.astype(dtype)))])
    dataset.PhotometricInterpretation, dataset.file_meta.TransferSyntaxUID = colours, syntax
    dataset.save_as(file := io.BytesIO())
    return file.getvalue()


JPEG, LS = imagecodecs.jpeg8_encode, imagecodecs.jpegls_encode
J2K = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", reversible=True)
DEEP, SIGNED = (WIDE * 16, "u2", 12), (WIDE * 256 - 32768, "i2", 16)
COMPRESSED = {
    "12-bit jpeg": (*DEEP, uid.JPEGExtended12Bit, partial(JPEG, level=100, bitspersample=12)),
    "lossless jpeg": (*DEEP, uid.JPEGLosslessSV1, partial(JPEG, lossless=True, bitspersample=12)),
    "lossless jpeg, signed": (
        *SIGNED,
        uid.JPEGLossless,
        lambda values: JPEG(values.view("u2"), lossless=True, predictor=4, bitspersample=16),
    ),
    "jpeg-ls": (*DEEP, uid.JPEGLSLossless, LS),
    "jpeg 2000, signed": (*SIGNED, uid.JPEG2000Lossless, J2K),
    "jpeg, colour": (
        COLOUR,
        "u1",
        8,
        uid.JPEGBaseline8Bit,
        partial(JPEG, level=100, subsampling="444"),
        "YBR_FULL",
    ),
    "jpeg-ls, colour": (COLOUR, "u1", 8, uid.JPEGLSLossless, LS, "RGB"),
    "jpeg 2000, colour": (COLOUR, "u1", 8, uid.JPEG2000Lossless, J2K, "YBR_RCT"),
}


@pytest.mark.parametrize("kind", COMPRESSED)
def test_compressed_dicom_is_read_whole_or_not_at_all(kind):
    values, dtype, bits, syntax, encode, *colours = COMPRESSED[kind]
    file = compressed(*COMPRESSED[kind])
    assert_shows(file, COLOUR if colours else GREY, 3 if kind == "jpeg, colour" else 1)
    with pytest.raises(ImageError, match="cut short"):
        decode_image(compressed(values, dtype, bits, syntax, lambda whole: encode(whole)[:-40], *colours))
    rows = b"\x28\0\x10\0US\2\0"
    for claimed in (12, 48):
        with pytest.raises(ImageError, match="can't be decoded"):
            decode_image(file.replace(rows + struct.pack("<H", 24), rows + struct.pack("<H", claimed)))


def test_a_package_is_named_only_where_it_helps(monkeypatch):
    with pytest.raises(ImageError, match=r"MPEG2.*which is not read. Convert it to uncompressed DICOM"):
        decode_image(compressed(*DEEP, uid.MPEG2MPML, LS))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    monkeypatch.delitem(sys.modules, "gcbm_serve.images.codecs.dicom_jpeg", raising=False)
    with pytest.raises(ImageError, match=r"imagecodecs is not installed.*\.\[dicom\]"):
        decode_image(compressed(*COMPRESSED["jpeg-ls"]))
    assert_shows(dicom(WIDE * 16, syntax=uid.RLELossless), GREY)


@pytest.mark.parametrize("mode", ["shorter_side", "pad"])
def test_a_blank_is_told_from_a_picture_however_it_is_framed(mode):
    prepare = Preprocessing(size=64, resize=64, mode=mode, mean=[0.5] * 3, std=[1] * 3)
    spot = np.zeros((48, 96), "u1")
    spot[20:23, 40:43] = 200
    blanks = [Image.new("RGB", (96, 48), "red"), GREY // 32, (WIDE * 16).astype("u2"), GREY * 0 + 128]
    assert all(prepare.is_blank(prepare(image)) for image in blanks)
    assert not any(prepare.is_blank(prepare(image)) for image in (spot, GREY // 4, drawn("white")))
