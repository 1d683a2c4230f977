"""Which images a model is tested and calibrated on, wherever it and its data have gone."""

import shutil

import pytest
from PIL import Image

import gcbm_serve
from training.demo.signs import draw_dataset
from training.runs import held_out
from training.runs.opened import open_model
from training.runs.run import open_run


@pytest.fixture
def lone(tiny_bundle, tmp_path):
    return shutil.copytree(tiny_bundle, tmp_path / "far/away")


def on_test(model, table):
    opened = open_model(model, table)
    return held_out.testing_images(opened.read(), opened)


def renamed(signs, folder, suffix):
    (folder / "other").mkdir(parents=True)
    for file in (signs.parent / "images").iterdir():
        target = folder / "other" / f"x{file.stem}{suffix}"
        shutil.copy(file, target) if suffix == file.suffix else Image.open(file).save(target)
    (folder / "t.csv").write_text(signs.read_text().replace("images/", "other/x").replace(".jpg", suffix))
    return folder / "t.csv"


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("is_lone", [False, True])
def test_images_keep_their_splits_under_other_names_and_in_other_bytes(
    is_lone, suffix, lone, tiny_run, signs, tmp_path
):
    table = renamed(signs, tmp_path / "data", suffix)
    opened = open_model(lone if is_lone else tiny_run, table)
    found = (*held_out.calibration_images(opened.read(), opened)[:2], on_test(opened.name, table))
    numbers = [{path[-8:-4] for path in paths} for paths in open_run(tiny_run).splits().values()]
    assert [{path[-8:-4] for path in each.paths} for each in found] == numbers


def test_a_run_that_lists_only_paths_knows_the_files_that_are_still_there(tiny_run, signs, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run", ignore=shutil.ignore_patterns("ledger.json"))
    assert len(on_test(run, renamed(signs, tmp_path / "data", ".jpg"))) == 40


def test_other_images_of_the_same_names_are_all_tested_on(tiny_run, tmp_path):
    assert len(on_test(tiny_run, draw_dataset(tmp_path / "other", per_class=20, seed=7))) == 200


def test_training_images_among_new_ones_are_left_out_and_counted(lone, tiny_run, signs, tmp_path, capsys):
    table, trained = (
        draw_dataset(tmp_path / "other", per_class=3, seed=7),
        open_run(tiny_run).splits()["train"][:7],
    )
    rows = [
        f"{signs.parent}/{row}" for row in signs.read_text().splitlines() if row.partition(",")[0] in trained
    ]
    table.write_text("\n".join([*table.read_text().splitlines(), *rows]))
    assert len(on_test(lone, table)) == 30
    assert "Left out 7 of 37 images" in capsys.readouterr().err


def test_images_that_calibrated_a_model_no_longer_test_it(lone, tmp_path):
    table = draw_dataset(tmp_path / "site", per_class=3, seed=7)
    assert len(on_test(lone, table)) == 30
    gcbm_serve.calibrate(lone, table)
    with pytest.raises(gcbm_serve.DataError, match="calibrated on every one"):
        on_test(lone, table)


def test_new_images_of_a_trained_patient_are_left_out_and_a_bundle_names_nobody(
    tiny_encoder, tmp_path, capsys
):
    def with_patients(table, first):
        header, *rows = table.read_text().splitlines()
        table.write_text(
            "\n".join([f"{header},patient", *(f"{row},MRN{first + n // 2}" for n, row in enumerate(rows))])
        )
        return table

    table = with_patients(draw_dataset(tmp_path / "own", per_class=8), 0)
    options = {"encoder": tiny_encoder, "epochs": 1, "calibration_folds": 0, "model": "cbm"}
    run = gcbm_serve.train(table, tmp_path / "run", group_by="patient", **options)
    later = with_patients(draw_dataset(tmp_path / "later", per_class=8, seed=7), 20)
    seen = {one.group for one in open_run(run).ledger.images if one.use != "test"}
    assert set(on_test(run, later).groups) == {f"mrn{number}" for number in range(20, 60)} - seen
    assert "rename the column 'patient'" in capsys.readouterr().err
    for file in gcbm_serve.export(run, tmp_path / "bundle").glob("*.*"):
        assert b'"mrn' not in file.read_bytes().lower()
        assert b"0001.jpg" not in file.read_bytes()


def test_a_damaged_ledger_is_named(lone, signs):
    (lone / "ledger.json").write_text('{"images": [["train"')
    with pytest.raises(gcbm_serve.ArtifactError, match=r"ledger\.json is damaged"):
        on_test(lone, signs)
