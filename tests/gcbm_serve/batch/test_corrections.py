import json
import shutil
from pathlib import Path

import pytest

import gcbm_serve
from gcbm_serve import DataError, ModelMismatchError, OutputError
from tests.gcbm_serve.batch.jobs import Stopped, column, rows_of, stop_after

# As the console saves it.
TABLE = (
    "\ufeffpath,label,shape,colour,red_border,symbol\r\n"
    "03.jpg,stop,triangle,,true,\r\n11.jpg,,,,0.8,none\r\n12.jpg,one way,,,,\r\n"
)
GIVEN = {3: {"shape": "triangle", "red_border": 1}, 11: {"red_border": 0.8, "symbol": "none"}}


@pytest.fixture
def table():
    Path("fixes.csv").write_text(TABLE, encoding="utf-8")
    return "fixes.csv"


def corrected(path):
    return {at: json.loads(row["overrides"]) for at, row in enumerate(rows_of(path)) if row["overrides"]}


def test_overrides_give_what_the_predictor_gives(score, photos, table, predictor):
    score(photos, "out", overrides=table)
    assert corrected("out") == GIVEN
    for at, row in enumerate(rows_of("out")):
        expected = predictor.predict(photos / row["path"], GIVEN.get(at))
        wanted = {concept.name: concept.probability for concept in expected.concepts}
        wanted |= {"label": expected.label, "confidence": expected.confidence}
        assert {name: row[name] for name in wanted} == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("path", "position"),
    [
        ("00.jpg", 0),
        ("sub/00.jpg", 20),
        ("photos\\05.jpg", 5),
        ("../photos/05.jpg", 5),
        ("{}/05.jpg", 5),
        ("new.jpg", 21),
    ],
)
def test_ways_to_name_an_image(score, photos, path, position):
    (photos / "sub").mkdir()
    for name in ("00.jpg", "new.jpg"):
        shutil.copy(photos / "01.jpg", photos / "sub" / name)
    Path("tables").mkdir()
    Path("tables/t.csv").write_text(f"path,colour\n{path.format(photos)},blue\n")
    score(photos, "out", overrides="tables/t.csv")
    assert corrected("out") == {position: {"colour": "blue"}}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x.jpg,blue", "could be .*a/x.jpg or .*b/x.jpg"),
        ("01.jpg,blue\nphotos/01.jpg,red", "rows 2 and 3 give .*01.jpg different overrides"),
        ("other.jpg,blue", "No row .* names an image of this job"),
        ("01.jpg,bleu", "row 2.*Did you mean 'blue'"),
    ],
)
def test_a_doubtful_table_is_refused_before_anything_is_replaced(score, photos, rows, message):
    for folder in "ab":
        (photos / folder).mkdir()
        shutil.copy(photos / "00.jpg", photos / folder / "x.jpg")
    score(photos, "out")
    Path("t.csv").write_text(f"path,colour\n{rows}\n")
    with pytest.raises(DataError, match=message):
        score(photos, "out", overrides="t.csv", force=True)
    assert len(rows_of("out")) == 22


def test_rows_for_other_images_are_reported(gcbm, tiny_bundle, photos):
    Path("t.csv").write_text("path,colour\n01.jpg,blue\nother.jpg,red\n")
    output = gcbm("score", tiny_bundle, photos, "--out", "out", "--overrides", "t.csv")
    assert "row 3, 'other.jpg'" in output.err


@pytest.mark.parametrize("first", ["first.csv", "first"])
def test_kept_states_need_neither_images_nor_encoder(score, photos, table, altered_bundle, first):
    (photos / "02.jpg").write_text("not an image")
    Path("list.csv").write_text("path,patient\n" + "".join(f"{n:02}.jpg,p{n}\n" for n in range(20)))
    Path("earlier.csv").write_text("path,colour\n05.jpg,blue\n")
    score("list.csv", first, images=photos, keep_state=True, overrides="earlier.csv")
    Path("both.csv").write_text(f"{TABLE}05.jpg,,,blue,,\r\n", encoding="utf-8")
    score("list.csv", "direct", images=photos, overrides="both.csv")
    shutil.rmtree(photos)
    bundle = altered_bundle()
    (bundle / "model.onnx").unlink()
    assert gcbm_serve.score(bundle, first, "second", overrides=table).failed == 1
    assert rows_of("second") == [pytest.approx(row, abs=1e-5) for row in rows_of("direct")]


def test_scoring_from_states_resumes(score, photos, table):
    score(photos, "first", keep_state=True)
    score("first", "whole", overrides=table, keep_state=True)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        stop_after(patch, 1)
        score("first", "second", overrides=table, keep_state=True)
    assert score("first", "second", overrides=table, keep_state=True).scored == 12
    assert rows_of("second") == rows_of("whole")
    assert column(rows_of("second"), "state") == column(rows_of("first"), "state")


def test_states_that_cannot_be_used(score, photos, altered_bundle):
    score(photos, "without.csv")
    with pytest.raises(DataError, match="--keep-state"):
        score("without.csv", "out")
    score(photos, "with.csv", keep_state=True)
    with pytest.raises(ModelMismatchError, match="another model"):
        gcbm_serve.score(altered_bundle(model_id="0123456789abcdef"), "with.csv", "out")
    Path("with.csv").write_text("path\n00.jpg\n")
    with pytest.raises(OutputError, match="has been changed"):
        score("with.csv", "out")
