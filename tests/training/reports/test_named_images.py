"""A report names its images."""

import csv

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve.batch.store.results import open_job
from service.review.suspects import list_in, scored


def read(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize("box", [None, "0.1 0.1 0.9 0.9"])
def test_changed_labels_head_the_list_which_can_be_scored(box, tiny_encoder, tmp_path):
    """The class is the background's colour, which even the tiny encoder can tell."""
    rng, lines = np.random.default_rng(0), ["path,label,bright,box"]
    for number in range(120):
        kind, bright = number % 2, number // 2 % 2
        colour = np.array([(90, 20, 20), (20, 20, 90)][kind]) + 120 * bright
        Image.fromarray((colour + rng.integers(30, size=(32, 32, 3))).astype("u1")).save(
            tmp_path / f"{number}.png"
        )
        lines.append(
            f"{number}.png,{['=red', 'blue'][kind ^ (number == 7)]},{bright ^ (number == 8)},{box or ''}"
        )
    (tmp_path / "t.csv").write_text("\n".join(lines))
    region = {"roi": ["box"], "box_format": "xyxy"} if box else {}
    options = {"encoder": tiny_encoder, "concept_columns": ["bright"], "steps": 200, "calibration_folds": 0}
    options |= {"model": "cem", "learning_rate": 0.02}
    run = gcbm_serve.train(tmp_path / "t.csv", tmp_path / "run", **options, **region)
    metrics = gcbm_serve.evaluate(run, out=tmp_path / "report", folds=2)["cross_validation"]

    predictions, suspects = (read(tmp_path / f"report/{name}.csv") for name in ("predictions", "suspects"))
    assert len(predictions) == 120
    assert np.mean([row["label"] == row["predicted"] for row in predictions]) == metrics["class_accuracy"]
    assert {row["label"] for row in predictions} == {"'=red", "blue"}
    listed = [(row["path"], row["in_doubt"]) for row in suspects]
    assert listed[0] == ("../7.png", "class is =red, perhaps blue")
    assert next(one for one in listed if "bright" in one[1]) == ("../8.png", "bright is yes, perhaps no")
    assert len(listed) < 10
    assert 'alt="7.png"' in (tmp_path / "report/report.html").read_text()
    job = scored(list_in(str(tmp_path / "report")), None)
    labels = [row["label"] for row in open_job(job).rows(["label"])]
    assert (labels[0], len(labels)) == ("blue", len(listed))
