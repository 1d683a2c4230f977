"""What the sdist and the wheel hold."""

import subprocess
import tarfile
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

PACKAGES = ("gcbm_serve/", "training/", "export/", "service/")


@pytest.fixture(scope="module")
def sources(repository):
    return set(subprocess.check_output(["git", "-C", repository, "ls-files"], text=True).splitlines())


@pytest.fixture(scope="module")
def shipped(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_sdist_is_the_repository_less_its_ci(dist, sources):
    with tarfile.open(*dist.glob("*.tar.gz")) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {"PKG-INFO", *(name for name in sources if not name.startswith((".ci/", ".github/")))}


def test_the_wheel_is_the_four_packages_and_their_terms(shipped, sources):
    about = {Path(name).name: shipped[name] for name in shipped if ".dist-info/" in name}
    packaged = {name for name in shipped if ".dist-info/" not in name}
    assert packaged == {name for name in sources if name.startswith(PACKAGES)}
    assert "gcbm_serve/py.typed" in packaged
    assert message_from_bytes(about["METADATA"])["License-Expression"].startswith("Apache-2.0")
    assert b"Apache License" in about["LICENSE"]
    for model in {Path(name).parent.name for name in packaged if "/packaged_runs/" in name}:
        assert model in about["NOTICE"].decode().splitlines()


def test_a_git_url_installs_the_same_files_as_the_wheel(bare, shipped):
    installed = {
        file.relative_to(bare.packages).as_posix(): file.read_bytes()
        for package in PACKAGES
        for file in (bare.packages / package).rglob("*")
        if file.is_file() and file.parent.name != "__pycache__"
    }
    assert installed == {name: shipped[name] for name in shipped if name.startswith(PACKAGES)}
