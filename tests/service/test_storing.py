"""Bundles in BentoML's model store."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import bentoml
import pytest
from bentoml._internal.configuration.containers import BentoMLContainer
from bentoml._internal.models import ModelStore

import gcbm_serve
from gcbm_serve import ArtifactError, MissingExtraError, Predictor
from gcbm_serve.batch.store.model import open_head
from gcbm_serve.batch.store.results import open_job
from gcbm_serve.bundle.artifacts import locate
from gcbm_serve.bundle.model_store import check_not_stored
from gcbm_serve.bundle.opening import open_bundle
from service.api.storing import store_by_content


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    BentoMLContainer.model_store.set(ModelStore(tmp_path / "models"))
    yield
    BentoMLContainer.model_store.reset()


@pytest.fixture
def bundle(tiny_bundle):
    return shutil.copytree(tiny_bundle, Path("bundle"))


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_a_tag_works_in_place_of_a_folder(gcbm, bundle, predictor, sign_images):
    tag, image = gcbm("store", bundle, "signs").out.strip(), sign_images[1]
    shutil.rmtree(bundle)
    for source in (tag, "signs:latest"):
        assert Predictor.load(source).predict(image) == predictor.predict(image)
    assert json.loads(gcbm("predict", tag, image, "--json").out)["model_id"] == predictor.model_id
    assert json.loads(gcbm("inspect", tag, "--json").out)["model_id"] == predictor.model_id


def test_a_job_keeps_its_version_when_latest_moves_on(
    gcbm, tiny_bundle, cascade_bundle, predictor, sign_images
):
    gcbm("store", tiny_bundle, "signs:v1")
    Path("images").mkdir()
    shutil.copy(sign_images[1], "images")
    gcbm_serve.score("signs:latest", "images", "scores.csv")
    gcbm("store", cascade_bundle, "signs:latest")
    assert open_bundle("signs:latest").manifest.cascade
    job = open_job("scores.csv")
    assert job.bundle == "signs:v1"
    assert open_head(job.bundle, job).manifest.model_id == predictor.model_id


def test_only_the_bundles_own_files_are_stored(gcbm, bundle):
    before = {path.relative_to(bundle).as_posix() for path in bundle.rglob("*")}
    for name in ("feedback.sqlite", "engines/.unfinished/model.engine", "engines/gpu/model.engine"):
        write(bundle / name, "")
    folder = locate(gcbm("store", bundle, "signs").out.strip())[1]
    stored = {path.relative_to(folder).as_posix() for path in folder.rglob("*")}
    assert stored == before | {"model.yaml", "engines", "engines/gpu", "engines/gpu/model.engine"}


def test_a_bentos_copy_is_shared_until_any_file_changes(bundle):
    opened = open_bundle(bundle)
    tags = [store_by_content(opened)]
    for plan in ("built", "built again"):
        write(bundle / "engines/gpu/model.engine", plan)
        tags.append(store_by_content(opened))
        assert (locate(tags[-1])[1] / "engines/gpu/model.engine").read_text() == plan
    created = bentoml.models.get(tags[-1]).creation_time
    assert len(set(tags)) == 3
    assert store_by_content(opened) == tags[-1]
    assert bentoml.models.get(tags[-1]).creation_time == created


@pytest.mark.parametrize("lost", ["model.onnx", "model.yaml"])
def test_a_copy_that_was_cut_short_is_made_again(bundle, lost):
    tag = store_by_content(open_bundle(bundle))
    (locate(tag)[1] / lost).unlink()
    assert open_bundle(store_by_content(open_bundle(bundle))).manifest == open_bundle(bundle).manifest


def test_a_stored_version_never_changes(gcbm, bundle):
    gcbm("store", bundle, "signs:v1")
    folder = locate("signs:v1")[1]
    assert "already exists" in gcbm("store", bundle, "signs:v1", code=2).err
    for command in ("calibrate", "build-engine"):
        for source in ("signs:v1", folder):
            assert "gcbm store COPY signs" in gcbm(command, source, code=2).err
    check_not_stored(shutil.copytree(folder, Path("copy")))


def test_mistakes_are_named(gcbm, bundle, monkeypatch):
    assert "NAME:VERSION" in gcbm("store", bundle, "my signs", code=2).err
    with pytest.raises(ArtifactError, match=r"signs:v9.*bentoml models list"):
        Predictor.load("signs:v9")
    with bentoml.models.create("forest:v1"):
        pass
    with pytest.raises(ArtifactError, match="'forest:v1' is not a bundle or a run"):
        Predictor.load("forest:v1")
    monkeypatch.setitem(sys.modules, "bentoml", None)
    with pytest.raises(MissingExtraError, match="'serve' extra"):
        Predictor.load("signs:v9")


def test_a_folder_wins_over_a_tag_and_loads_no_bentoml(bundle):
    bundle.rename("signs:v1")
    code = (
        "from gcbm_serve.bundle.artifacts import locate; print(locate('signs:v1')[1], 'bentoml' in modules)"
    )
    found = subprocess.check_output([sys.executable, "-c", f"from sys import modules; {code}"], text=True)
    assert found.split() == ["signs:v1", "False"]
