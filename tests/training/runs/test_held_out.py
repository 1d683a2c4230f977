"""Which images a run is tested and calibrated on, once its data has moved or has a namesake."""

import shutil
from dataclasses import replace

import pytest

from training.demo.signs import draw_dataset
from training.runs import held_out
from training.runs.opened import open_model
from training.runs.run import DataLocation


@pytest.fixture
def model(tiny_run, signs, tmp_path):
    """A run whose data is in `first`."""
    folder, opened = shutil.copytree(signs.parent, tmp_path / "first"), open_model(tiny_run)
    data = DataLocation(source=folder / signs.name, images=folder)
    return replace(opened, run=replace(opened.run, index=opened.run.index.model_copy(update={"data": data})))


def on_test(model, table):
    model = replace(model, data=table)
    return held_out.testing_images(model.read(), model)


@pytest.mark.parametrize("bring", [shutil.move, shutil.copytree])
def test_data_that_is_moved_or_copied_keeps_its_splits(bring, model, signs, tmp_path):
    table = bring(tmp_path / "first", tmp_path / "second") / signs.name
    found = (*held_out.calibration_images(replace(model, data=table)), on_test(model, table))
    splits = model.run.splits()
    assert [set(each.paths) for each in found] == [set(splits[name]) for name in ("train", "val", "test")]


def test_other_images_of_the_same_names_are_all_tested_on(model, tmp_path):
    table = draw_dataset(tmp_path / "other", per_class=20, seed=7)
    assert len(on_test(model, table)) == 200


def test_a_few_names_of_lost_images_are_reported(model, tmp_path, capsys):
    shutil.rmtree(tmp_path / "first")
    table = draw_dataset(tmp_path / "other", per_class=1, seed=7)
    assert len(on_test(model, table)) == 10
    assert "whether the 10 of the same names" in capsys.readouterr().err
