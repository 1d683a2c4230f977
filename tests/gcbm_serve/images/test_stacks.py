"""Files of several frames or channels: what is chosen of them, and which are one picture after all."""

import io
import re

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydantic import ValidationError

from gcbm_serve.errors import ImageError
from gcbm_serve.images.decoding import decode_image, decode_mask, decode_picture, image_size, read_header
from gcbm_serve.images.preprocessing import Preprocessing
from tests.gcbm_serve.images.test_declared import assert_shows, dicom, tiff
from tests.gcbm_serve.images.test_decoding import saved

CUBE = np.random.default_rng(0).integers(0, 256, (5, 4, 12, 16))
"""Frames, channels, rows and columns."""
SLICES, BANDS = CUBE[:, 0], CUBE[0]
GREY = {"photometric": "minisblack"}


def pages(format, images, **options):
    first, *others = (Image.fromarray(image.astype("u1")) for image in images)
    return saved(first, format, save_all=True, append_images=others, **options)


def written(*each):
    """A TIFF with a page for each pair of values and options."""
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for values, options in each:
            writer.write(values.astype("u1"), metadata=None, **options)
    return file.getvalue()


FRAMES = {
    "pages": pages("TIFF", SLICES, compression="tiff_lzw"),
    "16-bit slices": tiff(SLICES * 257, "u2", imagej=True, metadata={"axes": "ZYX"}),
    "doubles in time": tiff(SLICES / 255, "f8", ome=True, metadata={"axes": "TYX"}),
    "white is zero": tiff(65535 - SLICES * 257, "u2", photometric="miniswhite"),
    "after one page": tiff(
        SLICES * 257, "u2", imagej=True, truncate=True, byteorder=">", metadata={"axes": "ZYX"}
    ),
    "with thumbnails": written(*[page for one in SLICES for page in ((one, {}), (one[::4, ::4], {}))]),
    "dicom": dicom(SLICES * 16),
    "dicom, run lengths": dicom(SLICES * 16, syntax=pydicom.uid.RLELossless),
    "gif": pages("GIF", SLICES),
    "apng": pages("PNG", SLICES),
    "webp": pages("WEBP", SLICES, lossless=True),
}
CHANNELS = {
    "imagej": tiff(BANDS, "u1", imagej=True, metadata={"axes": "CYX"}),
    "ome": tiff(BANDS * 257, "u2", ome=True, metadata={"axes": "CYX"}, **GREY),
    "bands in planes": tiff(BANDS, "u1", planarconfig=2, **GREY),
    "bands side by side": tiff(np.dstack(BANDS) * 257, "u2", planarconfig=1, **GREY),
}
BOTH = {
    "imagej": tiff(CUBE, "u1", imagej=True, metadata={"axes": "ZCYX"}),
    "ome, channels first": tiff(CUBE.swapaxes(0, 1), "u1", ome=True, metadata={"axes": "CZYX"}, **GREY),
    "ome, channels last": tiff(CUBE, "u1", ome=True, metadata={"axes": "TCYX"}, **GREY),
    "pages of bands": tiff(CUBE, "u1", planarconfig=2, **GREY),
}
SINGLE = {
    "pyramid": written((SLICES[0], {}), (SLICES[0, ::2, ::2], {}), (SLICES[0, ::4, ::4], {})),
    "preview first": written((SLICES[1, ::2, ::2], {"subfiletype": 1}), (SLICES[0], {})),
    "levels below": written((SLICES[0], {"subifds": 1}), (SLICES[1, ::2, ::2], {"subfiletype": 1})),
    "one of an imagej set": written((SLICES[0], {"description": "ImageJ=1.54f\nimages=300\nchannels=3\n"})),
    "one frame of dicom": dicom(SLICES[0] * 16, NumberOfFrames=1),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames_are_chosen_or_merged(kind):
    wanted = {"first": SLICES[0], "middle": SLICES[2], "4": SLICES[3], "max": SLICES.max(0)}
    for choice, expected in (wanted | {"mean": SLICES.mean(0)}).items():
        assert_shows(FRAMES[kind], expected, stack=choice)


@pytest.mark.parametrize("file", [*CHANNELS.values(), pages("TIFF", BANDS)], ids=[*CHANNELS, "plain pages"])
def test_channels_become_colours(file):
    for choice, expected in {"4,1,2": [3, 0, 1], "3": [2], "1,2": [0, 1, 0]}.items():
        assert_shows(file, np.dstack(BANDS[expected]), 0, stack=choice)


@pytest.mark.parametrize("kind", BOTH)
def test_each_channel_is_merged_by_itself(kind):
    assert_shows(BOTH[kind], np.dstack(CUBE.max(0)[[3, 1, 0]]), 0, stack="max,4,2,1")
    assert_shows(BOTH[kind], CUBE[2, 1], 0, stack="middle,2")
    for half in ("max", "1,2,3"):
        with pytest.raises(ImageError, match="5 frames of 4 channels"):
            decode_picture(BOTH[kind], stack=half)


def test_without_a_choice_a_stack_is_refused_with_one_that_works():
    for files, holds in ((FRAMES, "5 frames"), (CHANNELS, "4 channels"), (BOTH, "5 frames of 4 channels")):
        for file in files.values():
            with pytest.raises(ImageError, match=f"it holds {holds}. ") as refused:
                decode_image(file)
            advised = re.search(r"gcbm train --stack (\S+)", str(refused.value))[1]
            assert decode_picture(file, stack=advised).size == image_size(file) == (16, 12)
            with pytest.raises(ImageError, match="a mask must be one image"):
                decode_mask(file)


@pytest.mark.parametrize("kind", SINGLE)
def test_one_picture_with_its_smaller_copies_needs_no_choice(kind):
    for choice in (None, "max", "3"):
        assert_shows(SINGLE[kind], SLICES[0], stack=choice)


def test_a_band_beyond_the_declared_colours_can_be_chosen():
    file = tiff(np.dstack(BANDS), "u1", photometric="rgb", extrasamples=[0])
    assert_shows(file, np.dstack(BANDS[:3]), 0)
    assert_shows(file, np.dstack(BANDS[[3, 0, 1]]), 0, stack="4,1,2")


@pytest.mark.parametrize("kind", ["pages", "gif", "apng", "webp"])
def test_a_pil_image_is_a_stack_until_a_frame_is_taken(kind):
    image = Image.open(io.BytesIO(FRAMES[kind]))
    with pytest.raises(ImageError, match=r"several frames.*\.copy\(\)"):
        decode_image(image)
    assert_shows(image.copy(), SLICES[0])
    image.seek(3)
    assert_shows(image, SLICES[3])
    assert_shows(Image.open(io.BytesIO(SINGLE["pyramid"])), SLICES[0])


def test_each_frame_of_dicom_has_its_own_window():
    groups = [pydicom.Dataset(), pydicom.Dataset()]
    for group, centre in zip(groups, (128, 1128), strict=True):
        group.FrameVOILUTSequence = [pydicom.Dataset()]
        group.FrameVOILUTSequence[0].update({"WindowCenter": centre, "WindowWidth": 256})
    file = dicom([SLICES[0], SLICES[1] + 1000], PerFrameFunctionalGroupsSequence=groups)
    assert_shows(file, SLICES[:2].max(0), stack="max")


@pytest.mark.parametrize(
    ("file", "choice", "cause"),
    [
        (FRAMES["pages"], "6", "5 frames, and the model reads frame 6"),
        (CHANNELS["ome"], "1,2,5", "4 channels, and the model reads channel 5"),
        (FRAMES["webp"], "1,2,3", "in colour already"),
        (written((SLICES[0], {}), (SLICES[1].T, {})), "max", "differ in size"),
        (written((SLICES[0], {}), (np.dstack(BANDS[:3]), {})), "max", "differ in depth or colour"),
        (FRAMES["pages"][:1000], None, "cut short"),
        (tiff(SLICES, "u1", volumetric=True), "max", "a volume in one page"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_chosen_says_why(file, choice, cause):
    with pytest.raises(ImageError, match=cause):
        decode_picture(file, stack=choice)


def test_merging_is_within_the_limits():
    file = tiff(np.zeros((11, 12, 16)), "u1")
    assert read_header(file, stack="max").peak_bytes > read_header(file, stack="first").peak_bytes
    assert decode_picture(file, 12 * 16, stack="middle").size == (16, 12)
    with pytest.raises(ImageError, match="11 frames have more than 1,920 pixels"):
        read_header(file, 12 * 16, stack="max")


def test_a_choice_has_one_spelling_and_without_one_a_models_id_is_as_it_was():
    plain = {"size": 8, "resize": 8, "mean": [0] * 3, "std": [1] * 3}
    assert "stack" not in Preprocessing(**plain).model_dump()
    for given, spelled in ((2, "2"), ([3, 2, 1], "3,2,1"), ("Max, 1", "max,1")):
        assert Preprocessing(**plain, stack=given).model_dump()["stack"] == spelled
    for wrong in ("0", "1,2,3,4", "1,max", "last", ""):
        with pytest.raises(ValidationError, match="as in max,1,2,3"):
            Preprocessing(**plain, stack=wrong)
