import csv
import json
import math
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gcbm_serve
from gcbm_serve import Predictor
from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.batch.store.results import open_job
from gcbm_serve.tables import open_table
from tests.gcbm_serve.batch.jobs import column, rows_of


def assert_rows_are_predictions(rows, model, folder):
    for row in rows:
        expected = model.predict(folder / row["path"])
        wanted = {name: getattr(expected, name) for name in ("label", "confidence", "model_id", "novelty")}
        wanted |= {"needs_review": expected.needs_review, "review_reason": expected.review_reason}
        wanted |= {"blank": expected.blank}
        wanted |= {concept.name: concept.probability for concept in expected.concepts}
        for rank, top in enumerate(expected.classes, start=1):
            wanted |= {f"class_{rank}": top.name, f"class_{rank}_probability": top.probability}
        assert row == pytest.approx(
            wanted | {"path": row["path"], "error": None, "overrides": None}, abs=1e-4
        )


def test_each_row_is_what_the_predictor_says(tiny_bundle, photos, predictor):
    summary = gcbm_serve.score(tiny_bundle, photos, "out.parquet")
    rows = rows_of("out.parquet")
    assert column(rows, "path") == [f"{number:02}.jpg" for number in range(20)]
    assert_rows_are_predictions(rows, predictor, photos)
    assert (summary.rows, summary.failed, summary.scored, summary.passed) == (20, 0, 20, True)


def test_a_calibrated_bundle_marks_rows_for_review(altered_bundle, photos, signs):
    bundle = altered_bundle()
    Image.new("RGB", (40, 30)).save(photos / "blank.png")
    gcbm_serve.score(bundle, photos, "before", keep_state=True)
    gcbm_serve.calibrate(bundle, signs)
    with pytest.raises(gcbm_serve.OutputError, match="calibration"):
        gcbm_serve.score(bundle, photos, "before", keep_state=True)
    for source, out in [(photos, "from images"), ("before", "from states")]:
        summary, rows = gcbm_serve.score(bundle, source, out), rows_of(out)
        assert_rows_are_predictions(rows, Predictor.load(bundle), photos)
        assert [row["path"] for row in rows if row["blank"]] == ["blank.png"]
        assert 0 < summary.needs_review == sum(column(rows, "needs_review"))


def test_the_formats_hold_the_same_rows(score, photos):
    (photos / "05.jpg").write_text("not an image")
    for out in ("out.parquet", "out.csv", "out.jsonl", "folder"):
        score(photos, out, top_k=2)
    rows = rows_of("out.parquet")
    assert rows_of("folder") == rows
    assert [path.name for path in sorted(Path("folder").glob("part-*"))] == [
        f"part-0000000{number}.parquet" for number in range(3)
    ]
    assert "class_2" in rows[0]
    assert "class_3" not in rows[0]
    lines = [
        json.loads(line, parse_constant=pytest.fail) for line in Path("out.jsonl").read_text().splitlines()
    ]
    assert lines == [pytest.approx(row) for row in rows]
    with Path("out.csv").open(newline="") as file:
        for cells, row in zip(csv.DictReader(file), rows, strict=True):
            assert list(cells) == list(row)
            assert (cells["label"], cells["error"]) == (row["label"] or "", row["error"] or "")
            assert np.float32(cells["confidence"] or -1) == (row["confidence"] or -1)


def test_a_bad_file_gets_a_row_and_decides_the_exit_code(gcbm, tiny_bundle, photos):
    (photos / "03.jpg").write_bytes((photos / "03.jpg").read_bytes()[:700])
    (photos / "04.jpg").write_bytes(b"")
    command = ("score", tiny_bundle, photos, "--out", "out.parquet")
    assert "20 rows: 2 failed" in gcbm(*command, code=1).out
    rows = rows_of("out.parquet")
    assert [at for at, row in enumerate(rows) if row["error"]] == [3, 4]
    assert "empty" in rows[4]["error"]
    assert [rows[4][name] for name in ("label", "red_border", "needs_review")] == [None, None, True]
    again = gcbm(*command, code=1)
    assert "finished already" in again.err
    assert "2 failed" in again.out
    gcbm(*command, "--max-error-rate", "0.09", code=1)
    gcbm(*command, "--max-error-rate", "0.1")


def test_an_answer_that_is_not_finite_is_an_error(score, photos, monkeypatch):
    run = CpuBackend.run

    def overflowing(self, pixels):
        outputs = run(self, pixels)
        outputs.class_logits[0] = math.nan
        return outputs

    monkeypatch.setattr(CpuBackend, "run", overflowing)
    assert score(photos, "out.jsonl").failed == 10
    assert "NaN" not in Path("out.jsonl").read_text()
    assert "no finite answer" in open_job("out.jsonl").row(0)["error"]


def test_columns_that_clash_with_ours_are_all_kept(score, photos, predictor):
    Path("t.csv").write_text("image,label,input_label,red_border,id,path\nphotos/00.jpg,a,b,yes,007,c\n")
    score("t.csv", "out.parquet")
    (row,) = rows_of("out.parquet")
    assert {name: row[name] for name in list(row)[-6:-1]} == {
        "input_input_label": "a",
        "input_label": "b",
        "input_red_border": "yes",
        "id": "007",
        "input_path": "c",
    }
    assert (row["path"], row["label"]) == ("photos/00.jpg", predictor.predict("photos/00.jpg").label)


def test_a_concept_named_like_one_of_our_columns(altered_bundle, predictor, photos):
    concepts = ["error" if name == "red_border" else name for name in predictor.concepts]
    gcbm_serve.score(altered_bundle(concepts=concepts, edges=[]), photos / "00.jpg", "out.parquet")
    (row,) = rows_of("out.parquet")
    expected = predictor.predict(photos / "00.jpg").concept("red_border").probability
    assert (row["error"], row["concept_error"]) == (None, pytest.approx(expected, abs=1e-5))


def test_no_text_in_csv_is_a_formula(altered_bundle, predictor, photos):
    (photos / "00.jpg").rename("=cmd.jpg")
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+1", "a;=1", "-5.5"]
    Path("t.jsonl").write_text("".join(json.dumps({"path": "=cmd.jpg", "=note": n}) + "\n" for n in notes))
    gcbm_serve.score(altered_bundle(classes=[f"-{name}" for name in predictor.classes]), "t.jsonl", "out.csv")
    with Path("out.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == ["-5.5"]
    assert '"a;=1"' in Path("out.csv").read_text()
    with open_table("out.csv") as table:
        assert [row.cells[table.column("=note")] for row in table] == notes


def test_a_finished_job_gives_its_rows_states_and_images(score, tiny_bundle, photos, predictor, tmp_path):
    score(photos, "out.csv", keep_state=True)
    finished = open_job("out.csv")
    rows = list(finished.rows())
    assert (len(finished), tuple(rows[0])) == (20, finished.record.columns)
    assert finished.row(17) == rows[17]
    assert finished.image(17) == (photos / "17.jpg").read_bytes()
    assert Path(finished.bundle) == tiny_bundle.resolve()
    again = predictor.intervene(finished.state(17), None)
    assert again.confidence == pytest.approx(rows[17]["confidence"], abs=1e-5)
    photos.rename("moved")
    with pytest.raises(gcbm_serve.ImageError, match="no such file"):
        finished.image(17)
    assert open_job("out.csv", images="moved").image(17) == (tmp_path / "moved/17.jpg").read_bytes()
    with pytest.raises(IndexError):
        finished.row(-1)
