"""What decoding every image finds before training."""

import numpy as np
import pytest
from PIL import Image

from gcbm_serve.images.decoding import decode_image
from tests.gcbm_serve.images.test_declared import COLOUR, GREY, WIDE, dicom, tiff
from tests.gcbm_serve.images.test_decoding import saved
from tests.gcbm_serve.images.test_lost_pixels import WHITE_STROKES
from tests.gcbm_serve.images.test_stacks import CHANNELS, FRAMES
from training.data.loading.pixels import read_images
from training.data.records.findings import Findings
from training.data.records.listing import Entry, Listing, Request
from training.settings.data import DataSettings

SOUND = saved(Image.fromarray(COLOUR), "PNG")
BLANKS = {
    "white": saved(Image.new("RGB", (32, 24), "white"), "JPEG"),
    "dark": saved(Image.fromarray(GREY // 32), "PNG"),
    "transparent": saved(Image.new("RGBA", (32, 24)), "PNG"),
    "deep": tiff(WIDE * 0 + 700, "u2"),
    "all padding": dicom(WIDE * 0, PixelPaddingValue=0),
}


@pytest.fixture
def read(tmp_path):
    """What is seen of each file, and the findings. The files' classes take turns."""

    def read(files, **settings):
        for number, file in enumerate(files):
            (tmp_path / str(number)).write_bytes(file)
        entries = [Entry(f"row {n}", str(n), ("cat", "dog")[n % 2]) for n in range(len(files))]
        request = Request(DataSettings(**settings), Findings())
        return list(read_images(Listing(tmp_path, entries), request).values()), request.findings

    return read


@pytest.mark.parametrize("orientation", range(1, 9))
def test_equal_pixels_have_one_size_and_digest_however_they_are_stored(orientation, read):
    (exif := Image.Exif())[0x0112] = orientation
    turned = {"extratags": [(274, "H", 1, orientation)]}
    plain = saved(Image.fromarray(GREY), "PNG", exif=exif)
    upright = decode_image(plain).getchannel(0)
    shallow = [plain, saved(upright, "BMP"), tiff(GREY, "u1", **turned)]
    deep = [saved(Image.fromarray(GREY.astype("u2")), "PNG", exif=exif), tiff(GREY, "f8", **turned)]
    deep += [tiff(GREY, "u2", byteorder=">", **turned), dicom(upright)]
    seen, findings = read([*shallow, *deep])
    assert {one.size for one in seen} == {(24, 32) if orientation > 4 else (32, 24)}
    assert [one.digest for one in seen] == [seen[0].digest] * 3 + [seen[3].digest] * 4
    assert findings == Findings()


def test_other_pixels_have_another_digest(read):
    files = [tiff(values, dtype) for dtype in ("u1", "u2") for values in (GREY, GREY.reshape(32, 24), ~GREY)]
    assert len({one.digest for one in read(files)[0]}) == 6


@pytest.mark.parametrize("kind", BLANKS)
def test_blanks_are_counted_and_stop_training_only_if_they_fill_several_classes(kind, read):
    blank = BLANKS[kind]
    for files in ([blank] * 3 + [SOUND] * 9, [blank, SOUND] * 6):
        findings = read(files)[1]
        assert f"nearly one colour: {files.count(blank)} of 12 (0, " in findings.warnings[0]
        assert findings.bad_rows == {}
    assert list(read([blank] * 8 + [SOUND] * 4)[1].bad_rows) == [f"row {n}" for n in range(8)]


def test_faint_textures_and_patches_that_differ_in_colour_can_be_learned(read):
    assert not read([saved(Image.fromarray(GREY // 16), "PNG")] * 12)[1].bad_rows
    patches = [saved(Image.new("RGB", (8, 8), (20 * n, 99, 99)), "PNG") for n in range(12)]
    assert not read(patches)[1].bad_rows


def test_images_that_white_would_hide_are_counted(read):
    findings = read([WHITE_STROKES["png"], WHITE_STROKES["palette"], SOUND])[1]
    (warning,) = findings.warnings
    assert "laid on black" in warning
    assert "2 of 3 (0, 1)" in warning


def test_stacks_are_bad_rows_until_the_setting_chooses(read):
    files = [SOUND, FRAMES["dicom"], CHANNELS["imagej"]]
    bad = read(files)[1].bad_rows
    assert list(bad) == ["row 1", "row 2"]
    assert all("gcbm train --stack" in cause for (cause,) in bad.values())
    assert read(files, stack="max,1,2,3")[1] == Findings()


def test_what_no_window_will_make_readable_is_a_bad_row(read):
    floats, empty = tiff(WIDE * 9.5, "f4"), tiff(WIDE * np.nan, "f4")
    assert not read([floats] * 3 + [SOUND] * 20)[1].bad_rows
    (cause,) = read([floats] + [SOUND] * 20)[1].bad_rows["row 0"]
    assert "too few images are like it" in cause
    assert list(read([empty, floats])[1].bad_rows) == ["row 0"]
