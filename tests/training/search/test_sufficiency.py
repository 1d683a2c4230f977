from dataclasses import replace

import numpy as np
import pytest

import gcbm_serve
from training.data import DataSettings, load_dataset
from training.runs.card import read_card
from training.runs.run import open_run
from training.search.sufficiency import beyond_the_concepts, settled_share


@pytest.fixture(scope="module")
def by_shape(signs):
    return load_dataset(signs, DataSettings(concept_columns="shape"), 0)


def test_the_share_is_that_of_each_descriptions_commonest_class(by_shape):
    train = by_shape.take(by_shape.rows("train"))
    shapes = train.concepts.argmax(1)
    commonest = sum(np.bincount(train.labels[shapes == shape]).max() for shape in set(shapes))
    assert settled_share(by_shape) == commonest / len(train) < 0.6


def test_enough_concepts_and_missing_labels_change_nothing(signs, by_shape):
    assert beyond_the_concepts(load_dataset(signs, DataSettings(), 0), may_choose=True) == {}
    mostly_blank = np.where(np.arange(len(by_shape))[:, None] % 4, np.nan, by_shape.concepts)
    assert beyond_the_concepts(replace(by_shape, concepts=mostly_blank), may_choose=True) == {}


def test_too_few_concepts_get_a_head_that_reads_more_unless_a_model_is_named(
    signs, by_shape, tmp_path, capsys
):
    features = np.eye(16)[by_shape.labels] + np.random.default_rng(0).normal(0, 0.1, (len(by_shape), 16))
    np.savez(tmp_path / "features.npz", paths=np.array(by_shape.paths), features=features)
    given = {"concept_columns": "shape", "embeddings": tmp_path / "features.npz", "encoder": "none"}
    given |= {"calibration_folds": 0, "find_views": False}
    default = open_run(gcbm_serve.train(signs, tmp_path / "default", **given)).index
    assert "--model graph-cbm" in capsys.readouterr().err
    named = open_run(gcbm_serve.train(signs, tmp_path / "named", model="graph-cbm", **given)).index
    assert "add concepts that tell" in capsys.readouterr().err
    assert (default.settings.model, named.settings.model) == ("graph-probcbm", "graph-cbm")
    assert default.metrics["class_accuracy"] > max(0.9, named.metrics["class_accuracy"])
    assert ["embeddings, which" in read_card(tmp_path / run) for run in ("default", "named")] == [True, False]

    more = {"splits_from": tmp_path / "default", "concept_columns": [], "steps": 20}
    again = open_run(gcbm_serve.train(signs, tmp_path / "again", **more)).index.settings
    assert (again.model, again.remainder_weight) == ("graph-cbm", named.settings.remainder_weight)


def test_the_check_says_so_too(gcbm, signs):
    assert "add concepts that tell" in gcbm("train", signs, "--check", "--concept-columns", "shape").err
