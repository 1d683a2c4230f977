"""The JavaScript examples, on files that a decoder can read in more ways than one, and on mistakes."""

import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from export.qualification.doors.local import python
from export.qualification.doors.site import Site
from export.qualification.doors.trials import RefusalError, Trial
from tests.doors.javascript import in_browser, in_node

pytest_plugins = ["tests.browser"]


@pytest.fixture(scope="module")
def site(exported):
    with Site(exported("graph-cbm")) as opened:
        yield opened


def swapped_profile():
    """sRGB, but that red is blue and blue is red."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (tags,) = struct.unpack_from(">I", profile, 128)
    table = profile[: 132 + 12 * tags]
    return (
        table.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
        + profile[len(table) :]
    )


def test_they_decode_as_the_predictor(site, example, example_page, sign_images, tmp_path):
    image, exif = Image.open(sign_images[0]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif)
    image.save(tmp_path / "profiled.jpg", icc_profile=swapped_profile())
    image.convert("L").save(tmp_path / "grey.png")
    image.convert("P").save(tmp_path / "palette.png")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(tmp_path / "transparent.png")
    trial = Trial([*sign_images[:20], *tmp_path.iterdir()], None, {}, None)
    expected = python("cpu", site, trial)
    for found in (in_node(example, site, trial), in_browser(example_page, site, trial)):
        ours, theirs = ([one.concept_probs for one in side] for side in (found, expected))
        np.testing.assert_allclose(ours, theirs, atol=0.005)
    profiled = expected[trial.images.index(tmp_path / "profiled.jpg")]
    assert np.abs(np.subtract(profiled.concept_probs, expected[0].concept_probs)).max() > 0.02


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"overrides": {"shap": "circle"}}, "no concept or group"),
        ({"overrides": {"shape::circle": 0.8, "shape::square": 0.8}}, "must sum to 1"),
        ({"trust": 80}, "from 0 to 1"),
        ({"roi": "200,150,80,60"}, "takes no size"),
    ],
)
def test_a_mistake_is_named(changes, cause, site, example, sign_images):
    with pytest.raises(RefusalError, match=cause):
        in_node(example, site, Trial(sign_images[:1], None, {}, None)._replace(**changes))
