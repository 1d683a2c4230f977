"""With classes dealt to subjects by lot, no model can beat chance. Any figure that does is a leak."""

import json

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from training.runs.run import open_run

SUBJECTS, VIEWS, CHANCE = 45, 4, 1 / 3
QUICK = {"model": "cbm", "steps": 300, "learning_rate": 0.02, "calibration_folds": 0}


def write_views(folder, name, splits=None):
    """Views share no pixels. Their embeddings are their subject's, with noise."""
    rng, lines, paths = np.random.default_rng(0), ["path,label,a,b,patient,split"], []
    for number in rng.permutation(SUBJECTS * VIEWS):
        subject = number // VIEWS
        paths.append((name.format(label=f"c{subject % 3}", subject=subject, n=len(paths)), subject))
        (file := folder / paths[-1][0]).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).save(file)
        label, split = subject % 3, splits(number) if splits else ""
        lines.append(f"{paths[-1][0]},c{label},{label % 2},{label // 2},P{subject},{split}")
    names, subjects = zip(*paths, strict=True)
    features = rng.normal(size=(SUBJECTS, 96))[list(subjects)] + rng.normal(0, 0.5, (len(names), 96))
    np.savez(folder / "features.npz", paths=names, features=features)
    (folder / "t.csv").write_text("\n".join(line if splits else line.rpartition(",")[0] for line in lines))
    return folder / "t.csv", {
        "embeddings": folder / "features.npz",
        "encoder": "none",
        "concept_columns": ["a", "b"],
        **QUICK,
    }


def lowest_ends(run):
    """Of each accuracy that training or a report prints."""
    metrics = gcbm_serve.evaluate(run, folds=3)
    printed = [open_run(run).index.results.model_dump(), metrics, metrics["cross_validation"]]
    return [
        one["figures"][name]["low"] for one in printed for name in ("class_accuracy", "balanced_accuracy")
    ]


def test_the_leak_shows_where_nothing_guards_against_it(tmp_path):
    table, options = write_views(tmp_path, "{n}.png")
    run = gcbm_serve.train(table, tmp_path / "run", ignore_columns="patient", find_views=False, **options)
    assert min(lowest_ends(run)) > CHANCE


def test_a_patient_column_stops_training_until_it_groups_the_images(tmp_path):
    table, options = write_views(tmp_path, "{n}.png")
    with pytest.raises(gcbm_serve.DataError, match="--group-by 'patient'"):
        gcbm_serve.train(table, tmp_path / "run", **options)
    assert max(lowest_ends(gcbm_serve.train(table, tmp_path / "run", group_by="patient", **options))) < CHANCE


def test_subfolders_group_the_images(tmp_path):
    _, options = write_views(tmp_path / "data", "{label}/p{subject}/{n}.png")
    options["embeddings"] = options["embeddings"].rename(tmp_path / "features.npz")
    (tmp_path / "data/t.csv").unlink()
    (matrix := tmp_path / "matrix.csv").write_text("class,a,b\nc0,0,1\nc1,1,0\nc2,1,1")
    run = gcbm_serve.train(
        tmp_path / "data", tmp_path / "run", class_concepts=matrix, find_views=False, **options
    )
    assert max(lowest_ends(run)) < CHANCE


def test_likeness_alone_groups_the_images_and_the_report_lists_them(tmp_path, capsys):
    table, options = write_views(tmp_path, "{n}.png")
    run = gcbm_serve.train(table, tmp_path / "run", ignore_columns="patient", **options)
    assert "180 images seem to be views of 45 subjects" in capsys.readouterr().err
    assert max(lowest_ends(run)) < CHANCE
    gcbm_serve.evaluate(run, out=tmp_path / "report")
    assert len((tmp_path / "report/copies.csv").read_text().splitlines()) == 181
    assert "each of these 45 sets" in (tmp_path / "report/report.html").read_text()


@pytest.mark.parametrize("leaking", [0, 9])
def test_only_the_leaking_images_leave_a_given_test_split(leaking, tmp_path):
    def split(number):
        subject, view = divmod(number, VIEWS)
        return "test" if subject < 6 or (subject < 6 + leaking and view == 0) else "train"

    table, options = write_views(tmp_path, "{n}.png", split)
    run = gcbm_serve.train(table, tmp_path / "run", ignore_columns="patient", **options)
    uses = [use for use, *_ in json.loads((run / "ledger.json").read_text())["images"]]
    assert (uses.count("test"), uses.count("left out")) == (6 * VIEWS, leaking)
    assert gcbm_serve.evaluate(run)["images"] == 6 * VIEWS
