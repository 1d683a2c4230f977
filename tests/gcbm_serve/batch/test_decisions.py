"""What people said goes into a job's rows, beside what the model made of it."""

from pathlib import Path

import pytest

import gcbm_serve
from gcbm_serve import DataError, Predictor
from gcbm_serve.tables.override_table import NONE_OF_THESE
from tests.gcbm_serve.batch.jobs import column, rows_of


def test_a_decision_gives_the_final_label_and_needs_no_review(calibrated, photos):
    Path("said.csv").write_text(
        "path,label,shape\n00.jpg,first aid,\n01.jpg,None of these,\n02.jpg,,square\n03.jpg,,\n"
    )
    gcbm_serve.score(calibrated, photos, "plain")
    gcbm_serve.score(calibrated, photos, "out", overrides="said.csv")
    plain, rows = rows_of("plain"), rows_of("out")
    assert column(rows[:4], "decision") == ["first aid", NONE_OF_THESE, None, None]
    assert column(rows[:2], "label") == column(plain[:2], "label")
    assert column(rows, "final_label") == ["first aid", None, *column(rows[2:], "label")]
    assert column(rows[:2], "needs_review") == [False, False]
    assert "decision" not in plain[0]


def test_a_class_that_the_model_lacks_is_named(score, photos):
    Path("said.csv").write_text("path,label\n01.jpg,stop\n00.jpg,frist aid\n")
    with pytest.raises(DataError, match="frist aid"):
        score(photos, "out", overrides="said.csv")


@pytest.mark.parametrize("trust", [None, 1, 0.3])
def test_checks_are_weighed_as_in_python(calibrated, photos, trust):
    files = sorted(photos.iterdir())
    Path("said.csv").write_text("path,shape\n" + "".join(f"{file.name},octagon\n" for file in files))
    gcbm_serve.score(calibrated, photos, "out", overrides="said.csv", trust=trust)
    expected = Predictor.load(calibrated).predict_batch(files, {"shape": "octagon"}, trust=trust)
    for name in ("label", "label_if_trusted", "review_reason"):
        assert column(rows_of("out"), name) == [getattr(one, name) for one in expected]
    assert [bool(names) for names in column(rows_of("out"), "disputed")] == [
        any(concept.disputed for concept in one.concepts) for one in expected
    ]
