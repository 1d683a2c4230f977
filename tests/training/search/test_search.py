import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import gcbm_serve
from export.bundle import writing
from export.checks.fidelity import Tolerances
from gcbm_serve.records.contract import Outputs
from training.data import DataSettings, load_dataset
from training.fitting.checkpoint import Checkpoint
from training.pipeline.train import plan
from training.runs.card import read_card
from training.runs.run import open_run
from training.search import candidates
from training.search.choosing import Comparison

FOLDS = {"calibration_folds": 2}


@pytest.fixture(autouse=True)
def little_network(monkeypatch):
    """It gets all the epochs that it can use, so the clock decides nothing."""
    steps = candidates.small_network, candidates.one_view
    monkeypatch.setattr("training.search.search.STEPS", steps)
    monkeypatch.setattr(candidates, "_SMALL", [candidates.Network(candidates.SMALL_NETWORK, 32, True)])
    for name, value in {"_WANTED_EPOCHS": 4, "_WANTED_IMAGES": 0, "_MOST": 1, "_CROPS": ()}.items():
        monkeypatch.setattr(candidates, name, value)
    monkeypatch.setattr("training.search.pilot._IMAGES", 48)


@pytest.fixture(scope="module")
def poor_start(signs, made_once):
    """Options under which the quick model learns from noise."""

    def fill(folder):
        paths = load_dataset(signs, DataSettings(), 0).paths
        noise = np.random.default_rng(0).normal(size=(len(paths), 16)).astype(np.float32)
        np.savez(folder / "noise.npz", paths=np.array(paths), features=noise)

    return {"embeddings": made_once("noise", fill) / "noise.npz", "encoder": "none", "minutes": 30, **FOLDS}


@pytest.fixture
def searched(signs, poor_start, made_once):
    return open_run(
        made_once("searched", lambda folder: gcbm_serve.train(signs, folder / "run", **poor_start)) / "run"
    )


def test_a_better_model_wins_and_the_run_says_what_was_tried(searched):
    search, settings = searched.index.search, searched.index.settings
    quick, winner = search.trials[0], search.trials[search.chosen]
    assert (quick.title, settings.fine_tune, settings.embeddings) == ("the quick model", True, None)
    assert winner.loss < quick.loss
    assert searched.index.metrics["class_accuracy"] > 0.5
    assert f"{winner.title} **(chosen)**" in read_card(searched.folder)
    assert searched.index.calibration.evidence.out_of_fold
    assert [path.name for path in searched.folder.parent.iterdir()] == ["run"]


def test_few_epochs_see_no_distorted_image(searched):
    settings = searched.index.settings
    assert settings.epochs == 4
    assert "mirror" in settings.augment
    assert set(settings.augment) <= {"mirror", "turn"}


def test_its_recipe_repeats_the_winner_without_a_search(searched, signs, tmp_path):
    again = open_run(gcbm_serve.train(signs, tmp_path / "again", config=searched.folder / "recipe.toml"))
    assert (again.index.model_id, again.index.search) == (searched.index.model_id, None)
    assert again.index.metrics == searched.index.metrics


def test_the_winner_exports_tells_novel_images_and_cross_validates(searched, signs, tmp_path):
    bundle = gcbm_serve.export(searched.folder, tmp_path / "bundle")
    model = gcbm_serve.Predictor.load(bundle)
    assert model.manifest.precision == "fp32"  # Too few images vouch for int8.
    tested = model.predict_batch([signs.parent / path for path in searched.splits()["test"]])
    assert np.mean([one.novelty > 1 for one in tested]) <= 0.05
    assert model.predict(np.random.default_rng(0).integers(256, size=(90, 90, 3), dtype=np.uint8)).novelty > 1
    metrics = gcbm_serve.evaluate(bundle, out=tmp_path / "report", folds=2)
    assert metrics["concept_auc"] == pytest.approx(searched.index.metrics["concept_auc"], abs=2e-3)
    folded = metrics["cross_validation"]
    assert folded["images"] == 200
    assert 0.3 < folded["accuracy_after_choosing"] <= folded["class_accuracy"] < 1
    assert "Allowing for that" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize(("drift", "precision"), [(1, "int8"), (0, "fp32")])
def test_export_takes_int8_only_if_it_passes(searched, tmp_path, monkeypatch, drift, precision):
    monkeypatch.setattr(writing, "_can_vouch_for_int8", lambda run: True)
    monkeypatch.setattr(writing, "_UNASKED", Tolerances(0, drift, 1))
    bundle = gcbm_serve.export(searched.folder, tmp_path / "bundle")
    assert gcbm_serve.Predictor.load(bundle).manifest.precision == precision


def test_a_killed_search_resumes_and_no_test_label_chooses(
    searched, signs, poor_start, tmp_path, monkeypatch, capsys
):
    table = shutil.copytree(signs.parent, tmp_path / "data") / signs.name
    header, *rows = csv.reader(table.open())
    split_of = {path: split for split, paths in searched.splits().items() for path in paths}
    tested = [row for row in rows if split_of[row[0]] == "test"]
    for row, labels in zip(tested, [row[1:] for row in tested[::-1]], strict=True):
        row[1:] = labels
    named = [[*row, {"val": "train"}.get(split_of[row[0]], split_of[row[0]])] for row in rows]
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([[*header, "split"], *named])
    save, saved = Checkpoint.save, []

    def killed(checkpoint, snapshot):
        save(checkpoint, snapshot)
        saved.append(checkpoint.path)
        if len(saved) == len(set(saved)) + 1 > 2 and snapshot.optimizer:  # In the second fold.
            raise SystemExit

    poor_start = poor_start | {"augment": "shift"}
    monkeypatch.setattr("training.fitting.loop._SAVING", 1e-9)
    monkeypatch.setattr(Checkpoint, "save", killed)
    with pytest.raises(SystemExit):
        gcbm_serve.train(table, tmp_path / "run", **poor_start)
    assert "small_network" in json.loads((tmp_path / "run.checkpoint/search.json").read_text())
    run = open_run(gcbm_serve.train(table, tmp_path / "run", **poor_start))
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert saved.count(saved[0]) == 2  # The first fold was not trained again.
    assert not (tmp_path / "run.checkpoint").exists()
    assert run.index.metrics["class_accuracy"] < 0.3
    assert run.index.search.trials[1].settings["epochs"] == 4
    assert run.index.settings.fine_tune


def test_ctrl_c_keeps_the_best_so_far(signs, poor_start, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(candidates, "seconds_to_learn", interrupted)
    heard = []
    index = open_run(gcbm_serve.train(signs, tmp_path / "run", on_epoch=heard.append, **poor_start)).index
    assert (index.search.interrupted, index.search.chosen, index.settings.fine_tune) == (True, 0, False)
    assert "was interrupted" in read_card(tmp_path / "run")
    assert [one["epoch"] for one in heard] == list(range(1, index.selection.epoch + 1))


def test_a_named_encoder_is_searched_only_with_a_budget_and_is_kept(
    signs, tiny_encoder, tmp_path, monkeypatch, capsys
):
    steps = candidates.small_network, candidates.located, candidates.own_encoder, candidates.ensemble
    monkeypatch.setattr("training.search.search.STEPS", steps)
    options = {"encoder": tiny_encoder, "image_size": 32, "augment": "none", "steps": 40, **FOLDS}
    assert open_run(gcbm_serve.train(signs, tmp_path / "plain", **options)).index.search is None
    assert "Looking for" not in capsys.readouterr().err
    run = open_run(gcbm_serve.train(signs, tmp_path / "searched", minutes=30, **options))
    assert "up to 30 minutes" in capsys.readouterr().err
    titles = [one.title for one in run.index.search.trials]
    assert titles[:3] == ["the quick model", "a located layer", "encoder fine-tuned at 32 px"]
    assert (run.index.settings.encoder, run.index.settings.steps) == (tiny_encoder, 40)


def test_a_budget_that_the_quick_model_uses_up_still_gives_it(signs, poor_start, tmp_path):
    run = open_run(gcbm_serve.train(signs, tmp_path / "run", **poor_start | {"minutes": 1e-6}))
    assert [one.title for one in run.index.search.trials] == ["the quick model"]


def test_the_checks_config_leaves_the_search_open(signs, gcbm):
    config = gcbm("train", signs, "--check", "--seed", 3).out
    assert "seed = 3" in config
    assert "encoder =" not in config
    assert "model =" not in config


def rival(dataset, skill, seed):
    rng = np.random.default_rng(seed)
    logits = skill * np.eye(len(dataset.classes))[dataset.labels] + rng.normal(size=(len(dataset), 10))
    answers = Outputs(logits.astype(np.float32), np.full_like(dataset.concepts, 0.5), logits)
    return SimpleNamespace(rows=np.arange(len(dataset)), answers=answers)


def test_the_cheapest_of_equals_is_chosen_and_luck_is_measured(signs):
    dataset = load_dataset(signs, DataSettings(), 0)
    good, worse = rival(dataset, 3, 0), rival(dataset, 2, 0)
    assert Comparison([good, good, worse], dataset).choice([9, 2, 1]) == 1
    assert Comparison([good, worse], dataset).optimism() == pytest.approx(0, abs=1e-4)
    assert Comparison([rival(dataset, 2, seed) for seed in range(8)], dataset).optimism() > 0.01


def test_a_successor_repeats_the_winner_unless_it_gets_a_budget(searched, signs):
    flags = {"splits_from": searched.folder}
    kept, anew = (plan(signs, None, flags, budgeted) for budgeted in (False, True))
    assert (kept.settings.fine_tune, kept.settings.epochs, kept.settings.image_size) == (True, 4, 32)
    assert not {"encoder", "model", "fine_tune", "epochs", "image_size", "augment"} & anew.given.keys()
    other = plan(signs, None, {**flags, "encoder": "hf:other"}).settings
    assert (other.fine_tune, other.encoder_learning_rate) == (False, 3e-4)
