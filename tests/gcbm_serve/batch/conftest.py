import functools
import hashlib
import json
import shutil

import fsspec
import pytest

import gcbm_serve
from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import lease, planning
from tests.gcbm_serve.batch.stores import FlatStore


@pytest.fixture(autouse=True)
def small_parts(tmp_path, monkeypatch):
    """Twenty images then make three parts, out of several pieces. Each test works in its own folder."""
    monkeypatch.setattr(planning, "_MOST_PART_ROWS", 8)
    monkeypatch.setattr(running, "COMMIT_ROWS", 6)
    monkeypatch.setattr(running, "COMMIT_SECONDS", 1000)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(sign_images, tmp_path):
    """The folder `photos`, with 00.jpg to 19.jpg."""
    (tmp_path / "photos").mkdir()
    for number, image in enumerate(sign_images[:20]):
        shutil.copy(image, tmp_path / f"photos/{number:02}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def score(tiny_bundle):
    return functools.partial(gcbm_serve.score, tiny_bundle)


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that reaches the encoder."""
    sizes, run = [], CpuBackend.run
    monkeypatch.setattr(
        CpuBackend, "run", lambda self, pixels: sizes.append(len(pixels)) or run(self, pixels)
    )
    return sizes


@pytest.fixture
def altered_bundle(tiny_bundle, tmp_path):
    """A copy of the tiny bundle with other fields in its manifest, or with bytes added to its graph."""

    def alter(graph_tail=b"", **fields):
        folder = shutil.copytree(tiny_bundle, tmp_path / "altered", dirs_exist_ok=True)
        manifest = json.loads((folder / "manifest.json").read_text()) | fields
        graph = (folder / "model.onnx").read_bytes() + graph_tail
        (folder / "model.onnx").write_bytes(graph)
        manifest["files"]["model.onnx"] = hashlib.sha256(graph).hexdigest()
        manifest["plain_files"] = manifest["files"]
        (folder / "manifest.json").write_text(json.dumps(manifest))
        return folder

    return alter


@pytest.fixture
def lapsed(monkeypatch):
    """Whatever lease a job finds has lapsed, and its own gets no beat."""
    for name, seconds in {"_LAPSE_SECONDS": 0, "_POLL_SECONDS": 0, "_BEAT_SECONDS": 1000}.items():
        monkeypatch.setattr(lease, name, seconds)


@pytest.fixture
def flat(tmp_path, monkeypatch):
    (tmp_path / "store").mkdir()
    monkeypatch.setenv("FLAT_STORE", str(tmp_path / "store"))
    fsspec.register_implementation("flat", FlatStore, clobber=True)
    return FlatStore()
