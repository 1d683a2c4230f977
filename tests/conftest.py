import os
from pathlib import Path

import pytest
from hypothesis import settings

from gcbm_serve import Predictor
from training.demo.signs import draw_dataset

FORMAT_1 = Path(__file__).parent / "formats" / "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GCBM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds cub100, wbcatt, features and clip. In CI it must be there."""
    folder = os.environ.get("GCBM_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    reason = "GCBM_TEST_DATA doesn't name the folder of real test data (see docs/development.md)"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def signs(tmp_path_factory):
    """The table of 200 drawn road signs. Their images are not square."""
    return draw_dataset(tmp_path_factory.mktemp("signs"), per_class=20)


@pytest.fixture(scope="session")
def sign_images(signs):
    return sorted((signs.parent / "images").iterdir())


@pytest.fixture(scope="session")
def tiny_encoder():
    """A one-block DINOv2 with random weights, for 32-pixel images."""
    return f"hf:{FORMAT_1 / 'encoder'}"


@pytest.fixture(scope="session")
def tiny_bundle():
    """A `graph-cbm` on the tiny encoder, trained on drawn road signs."""
    return FORMAT_1 / "bundle"


@pytest.fixture(scope="session")
def predictor(tiny_bundle):
    return Predictor.load(tiny_bundle)
