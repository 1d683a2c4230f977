"""Scoring again loses nothing that a person said."""

import json
import shutil
from pathlib import Path

import pytest

import gcbm_serve
from gcbm_serve import OutputError
from gcbm_serve.batch.execution.earlier_answers import overlaid
from gcbm_serve.records.concepts import ConceptSchema
from tests.gcbm_serve.batch.jobs import column, rows_of

HEADER = "path,label,shape,colour\n"
FIRST = HEADER + "00.jpg,stop,square,blue\n01.jpg,stop,square,\n02.jpg,none of these,,\n"


@pytest.fixture(autouse=True)
def tables():
    Path("first.csv").write_text(FIRST)
    Path("more.csv").write_text(HEADER + "00.jpg,,circle,\n01.jpg,first aid,,\n03.jpg,,,red\n")


def test_answers_carry_over_under_those_of_a_new_table(score, photos):
    score(photos, "one", overrides="first.csv", keep_state=True)
    score("one", "two", overrides="more.csv", keep_state=True)
    score("two", "three", keep_state=True)
    Path("all.csv").write_text(
        HEADER + "00.jpg,stop,circle,blue\n01.jpg,first aid,square,\n02.jpg,none of these,,\n03.jpg,,,red\n"
    )
    score(photos, "direct", overrides="all.csv", keep_state=True)
    for out in ("two", "three"):
        assert rows_of(out) == [pytest.approx(row, abs=1e-5) for row in rows_of("direct")]
    assert score("two", "three", keep_state=True).scored == 0

    score(photos, "one", overrides="all.csv", keep_state=True, incremental=True)
    with pytest.raises(OutputError, match="other overrides"):
        score("one", "two", overrides="more.csv", keep_state=True)


@pytest.mark.parametrize(
    ("earlier", "later", "kept"),
    [
        ({"shape": "round", "halo": 1}, {"shape::flat": 0.7}, {"halo": 1}),
        ({"shape::flat": 0.7, "shape::round": 0.3}, {"shape": "round"}, {}),
        ({"wing": "black"}, {"wing": "white"}, {"wing::black": 1}),
        ({"wing": "black"}, {"wing::black": 0}, {}),
    ],
)
def test_a_later_answer_replaces_only_what_it_speaks_of(earlier, later, kept):
    names = ["shape::round", "shape::flat", "wing::black", "wing::white", "halo"]
    schema = ConceptSchema.from_names(names, exclusive=["shape"])
    assert overlaid(json.dumps(earlier), json.dumps(later), schema) == kept | later


def test_they_are_weighed_as_before_unless_told_otherwise(calibrated, photos):
    gcbm_serve.score(calibrated, photos, "one", overrides="first.csv", keep_state=True, trust=0.3)
    gcbm_serve.score(calibrated, "one", "same")
    gcbm_serve.score(calibrated, "one", "other", trust=1)
    one, same, other = (column(rows_of(out), "confidence") for out in ("one", "same", "other"))
    assert same == pytest.approx(one, abs=1e-5)
    assert other != pytest.approx(one, abs=1e-5)


@pytest.mark.parametrize("overrides", [None, "more.csv"])
def test_an_update_drops_answers_only_by_force(score, photos, capsys, overrides):
    score(photos, "out", overrides="first.csv")
    before = rows_of("out")
    shutil.copy(photos / "00.jpg", photos / "new.jpg")
    with pytest.raises(OutputError, match=r"lose answers: 3, such as '0\d.jpg'.*--overrides.*--force"):
        score(photos, "out", overrides=overrides, incremental=True)
    assert rows_of("out") == before
    assert score(photos, "out", overrides=overrides, incremental=True, force=True).scored < 6
    assert "are dropped" in capsys.readouterr().err


def test_an_update_from_states_does_not_go_back_to_an_older_answer(score, photos):
    score(photos, "one", overrides="first.csv", keep_state=True)
    Path("more.csv").write_text(HEADER + "01.jpg,first aid,,\n")
    score("one", "two", overrides="more.csv")
    with pytest.raises(OutputError, match=r"lose answers: 1, such as '01\.jpg'"):
        score("one", "two", incremental=True)


def test_an_update_may_change_answers_and_lose_images(score, photos, capsys):
    score(photos, "out", overrides="first.csv")
    Path("first.csv").write_text(FIRST.replace("square", "circle"))
    (photos / "02.jpg").unlink()
    assert score(photos, "out", overrides="first.csv", incremental=True).scored == 2
    assert "lose answers: 1, such as '02.jpg'" in capsys.readouterr().err
