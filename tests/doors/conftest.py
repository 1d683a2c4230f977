import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from tests.doors import javascript
from tests.doors.kinds import Workshop
from tests.nvidia.conftest import fake_cuda, fake_gpu, fake_trt  # noqa: F401

EXAMPLE = Path(__file__).parents[2] / "examples/node"


@pytest.fixture(scope="module")
def workshop(made_once, exported, signs, tiny_encoder, images):
    return Workshop(made_once, exported, signs, tiny_encoder, images)


@pytest.fixture(scope="session")
def example(made_once):
    """examples/node, with its packages."""
    if not shutil.which("npm"):
        pytest.skip("It needs Node.js and npm.")

    def install(folder):
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"), dirs_exist_ok=True)
        subprocess.run(
            ["npm", "install", "--no-audit", "--no-fund", "--no-update-notifier"], cwd=folder, check=True
        )

    return made_once("node", install)


@pytest.fixture(scope="module")
def example_page(example, browser):
    """One for all, as its WebAssembly takes seconds to compile."""
    with javascript.hosted(example) as url, browser.new_page() as page:
        page.goto(f"{url}/browser.html")
        yield page


@pytest.fixture(scope="session")
def images(made_once, sign_images):
    """Five signs and a blank frame, which no decoder can read in two ways."""

    def draw(folder):
        for sign in sign_images[::41]:
            Image.open(sign).resize((131, 110)).save(folder / f"{sign.stem}.png")
        Image.new("RGB", (131, 110), "magenta").save(folder / "blank.png")

    return sorted(made_once("doors-images", draw).iterdir())
