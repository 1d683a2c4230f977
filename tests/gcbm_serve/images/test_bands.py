"""A large image is finished a band at a time, and a large JPEG is kept packed. Neither changes a pixel."""

import io

import numpy as np
import pytest
from PIL import Image

from gcbm_serve.images import picture
from gcbm_serve.images.codecs import jpeg
from gcbm_serve.images.decoding import decode_image, decode_picture
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.images.regions import Region
from tests.gcbm_serve.images.test_declared import linear_profile
from tests.gcbm_serve.images.test_decoding import saved

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (61, 83, 4), np.uint8))


@pytest.fixture
def as_if_large(monkeypatch):
    def switch():
        monkeypatch.setattr(picture, "BAND_PIXELS", 500)
        monkeypatch.setattr(jpeg, "_PACKED_PIXELS", 0)

    return switch


@pytest.mark.filterwarnings("ignore:Palette images")
@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P")])
def test_bands_give_the_pixels_of_the_whole(as_if_large, orientation, kind, mode):
    (exif := Image.Exif())[0x0112] = orientation
    file = saved(NOISE.convert(mode), kind, exif=exif, icc_profile=linear_profile())
    prepare = Preprocessing(size=16, resize=20, mean=[0] * 3, std=[1] * 3)
    whole, box = decode_image(file), (3, 5, 50, 44)
    expected = prepare(whole), prepare(whole.crop(box))
    assert (prepare(prepare.seen(file)) == expected[0]).all()
    as_if_large()
    assert (prepare(file) == expected[0]).all()
    assert (prepare(Region(file, box)) == expected[1]).all()


@pytest.mark.parametrize(
    ("options", "is_packed"),
    [
        *(({"subsampling": subsampling}, True) for subsampling in range(3)),
        ({"progressive": True}, True),
        ({"keep_rgb": True}, False),
    ],
)
def test_a_packed_jpeg_has_libjpegs_colours(as_if_large, options, is_packed):
    file = saved(NOISE.convert("RGB"), "JPEG", quality=100, **options)
    as_if_large()
    assert isinstance(decode_picture(file).stored, jpeg.PackedJpeg) == is_packed
    assert decode_image(file).tobytes() == Image.open(io.BytesIO(file)).tobytes()
    assert decode_picture(file, least_side=20).size == (42, 31)
