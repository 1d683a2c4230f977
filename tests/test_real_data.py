"""Accuracy on real images, through the exported graphs. benchmarks/models has the full comparison."""

import json
import os
import shutil
import subprocess
import sys
from itertools import pairwise, permutations

import numpy as np
import pytest
import torch

import gcbm_serve
from benchmarks.review import encode_frames, measure_marks, read_test_split
from export.graph.composing import save_graph
from export.graph.model import head_graph
from export.graph.tracing import trace_head
from gcbm_serve import Predictor
from gcbm_serve.backends.head import Head
from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.decision.rule import Rule
from scripts.package_models import SOURCES
from training.metrics.interventions import Interventions
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.runs.card import read_card
from training.runs.run import open_run


def held_out(run, real_data, name):
    """The test images of a packaged model's data, and their states from the reference features."""
    dataset, features = read_test_split(real_data, name)
    return dataset, run.model.state(torch.from_numpy(features).float()).numpy()


@pytest.mark.parametrize(
    ("model", "least"),
    [
        ("graph-cbm", {"class_accuracy": 0.96, "hamming_score": 0.99}),
        ("vip", {"class_accuracy": 0.945}),
    ],
)
def test_cub100_is_learned_and_corrections_help(model, least, real_data, tmp_path):
    data, embeddings = (real_data / path for path in SOURCES["birds"])
    run = open_run(gcbm_serve.train(data, tmp_path / "run", model=model, embeddings=embeddings))
    save_graph(head_graph(trace_head(run)), tmp_path / "head.onnx")
    head, (dataset, states) = Head(tmp_path / "head.onnx"), held_out(run, real_data, "birds")
    metrics = summarise(head(states), dataset)
    for name, floor in least.items():
        assert metrics[name] >= floor, name
    curve = Interventions(Rule(run.index, head), states, dataset).random(draws=3).class_accuracy
    assert all(later >= earlier for earlier, later in pairwise(curve[::2])), curve
    assert curve[-1] >= 0.995


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("birds", {"class_accuracy": 0.96, "hamming_score": 0.99}),
        ("blood-cells-frozen", {"class_accuracy": 0.982, "concept_macro_f1": 0.87}),
    ],
)
def test_a_packaged_model_is_as_good_as_its_card_says(name, least, real_data):
    run = open_run(name)
    dataset, states = held_out(run, real_data, name)
    metrics = summarise(TorchHead(run.model)(states), dataset, run.index.calibration)
    assert {name: metrics[name] for name in run.index.metrics} == pytest.approx(run.index.metrics, abs=1e-3)
    for metric, floor in least.items():
        assert metrics[metric] >= floor, metric
        assert f"{run.index.metrics[metric]:.4f}" in read_card(run.folder)


def test_packaged_models_mark_their_mistakes_each_others_images_and_empty_frames(real_data):
    tests = {name: read_test_split(real_data, name) for name in SOURCES}
    frames = encode_frames(open_run("birds"), count=4)
    for name, other in permutations(SOURCES):
        marks = measure_marks(open_run(name), *tests[name], {other: tests[other][1], **frames})
        assert [str(check) for check in marks.checks(name) if not check.passed] == []
        assert marks.coverage >= 0.85
        assert marks.unmarked_accuracy > marks.accuracy
        assert [one.flagged for one in marks.strangers.values()] == [1, 1, 1]


def test_workers_that_start_together_export_a_packaged_model_once(real_data):
    run = open_run("blood-cells-frozen")
    dataset, states = held_out(run, real_data, "blood-cells-frozen")
    code = """
import json, sys
from gcbm_serve import Predictor
label = Predictor.load("blood-cells-frozen").predict(sys.argv[1]).label
print(json.dumps([label, "torch" in sys.modules]))
"""
    command = [sys.executable, "-c", code, os.fspath(dataset.files()[0])]
    workers = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for _ in range(3)
    ]
    outs, errs = zip(*(worker.communicate() for worker in workers), strict=True)
    assert [json.loads(out or "null") for out in outs] == [[dataset.classes[dataset.labels[0]], False]] * 3, (
        errs
    )
    assert sum("First use" in err for err in errs) == 1

    # From JPEG to state, the bundle agrees with features that were made without this project.
    predictor = Predictor.load("blood-cells-frozen")
    pixels = np.stack([predictor.manifest.preprocessing(file) for file in dataset.files()[:8]])
    np.testing.assert_allclose(predictor.run(pixels).state, states[:8], atol=0.05)
    assert predictor.model_id == run.index.model_id


def test_the_new_blood_cells_is_right_and_answers_for_what_the_old_one_stored(real_data, tmp_path):
    dataset, _ = read_test_split(real_data, "blood-cells-frozen")
    old, new = Predictor.load("blood-cells-frozen"), Predictor.load("blood-cells")
    assert old.model_id == "a12630d871a1511d" != new.model_id
    labels = [one.label for one in new.predict_batch(dataset.files()[::10])]
    assert np.mean(np.array(dataset.classes)[dataset.labels[::10]] == labels) >= 0.99

    state, overrides = old.predict(dataset.files()[0]).state, {"cell_size": "small"}
    assert new.intervene(state, overrides) == old.intervene(state, overrides)
    with pytest.raises(gcbm_serve.ModelMismatchError):
        old.intervene(new.predict(dataset.files()[0]), overrides)

    (cells := tmp_path / "cells").mkdir()
    for file in dataset.files()[:3]:
        shutil.copy(file, cells)
    gcbm_serve.score("blood-cells-frozen", cells, tmp_path / "job", keep_state=True)
    (record,) = (file for file in (tmp_path / "job").rglob("*.json") if "-frozen" in file.read_text())
    record.write_text(record.read_text().replace("blood-cells-frozen", "blood-cells"))
    assert gcbm_serve.score("blood-cells", cells, tmp_path / "job", keep_state=True).rows == 3
    gcbm_serve.score("blood-cells", tmp_path / "job", tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text().count(old.model_id) == 3
    assert gcbm_serve.drift("blood-cells", tmp_path / "job") == gcbm_serve.drift(
        "blood-cells-frozen", tmp_path / "job"
    )


@pytest.mark.parametrize("name", ["caltech101", "oxford_flowers"])
def test_label_free_models_learn_from_real_clip_embeddings(name, real_data, gcbm, tmp_path):
    data, nouns, chosen = (
        real_data / f"clip/{name}.npz",
        real_data / "clip/text_lvis1203.npz",
        tmp_path / "chosen.npz",
    )
    gcbm(
        "select-concepts", data, "--concepts", nouns, "--out", chosen, "--count", 100, "--least-presence", 0.2
    )
    plain, graph = (
        open_run(gcbm_serve.train(data, tmp_path / model, model=model, concepts=chosen)).index.metrics[
            "class_accuracy"
        ]
        for model in ("pcbm", "graph-pcbm")
    )
    assert plain >= 0.9
    assert graph >= plain - 0.01


def test_packaged_models_hold_only_their_weights():
    assert list(packaged_runs()) == ["birds", "blood-cells", "blood-cells-frozen", "blood-cells-located"]
    for folder in packaged_runs().values():
        index, names = open_run(folder).index, sorted(path.name for path in folder.iterdir())
        learned = ["encoder.safetensors"] * index.settings.fine_tune
        assert names == ["README.md", *learned, "run.json", "weights.safetensors"]
        assert index.data is None
