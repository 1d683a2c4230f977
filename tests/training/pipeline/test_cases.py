"""Several views of a case, facts that are given, and grades: from the table to each door."""

import json
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from starlette.testclient import TestClient

import gcbm_serve
from gcbm_serve import DataError, ImageError, Predictor
from gcbm_serve.system.local_server import local_server
from service.review.app import review_app
from tests.reviewing import session_of
from training.data import DataSettings, load_dataset
from training.runs.run import open_run

QUICKLY = {"steps": 300, "calibration_folds": 0, "layer": {"hidden_size": 64}, "feature_noise": 0.1}
COLUMNS = {
    "fact_columns": ["age", "smoker"],
    "ordered_columns": ["shade"],
    "concept_columns": ["red", "blue"],
}


@pytest.fixture(scope="module")
def cases(made_once, tiny_encoder):
    """The front shows whether it is red, and the side whether it is blue. The age decides the rest."""

    def fill(folder):
        rng, rows = np.random.default_rng(0), []
        for number in range(240):
            red, blue, age, shade = *rng.integers(2, size=2), rng.integers(20, 90), rng.choice([1, 2, 10])
            for view, colour in (("front", (150 * red, 0, 0)), ("side", (0, 0, 150 * blue))):
                pixels = np.add(colour, (0, 9 * shade, 0)) + rng.integers(60, size=(32, 32, 3))
                Image.fromarray(pixels.astype("u1")).save(folder / f"{view}{number}.png")
            label = ["none", "one", "both"][red + blue] if age < 75 else "old"
            facts = {"age": age if number % 10 else None, "smoker": ["No", "yes"][number % 2]}
            images = {"front": f"front{number}.png", "side": f"side{number}.png"}
            rows.append(images | facts | {"label": label, "red": red, "blue": blue, "shade": shade})
        pd.DataFrame(rows).to_csv(folder / "wide.csv", index=False)
        columns = COLUMNS | {"fact_columns": ["age=50,75", "smoker"], "image_column": ["front", "side"]}
        run = gcbm_serve.train(
            folder / "wide.csv", folder / "run", encoder=tiny_encoder, **columns, **QUICKLY
        )
        gcbm_serve.export(run, folder / "bundle", similar=True)

    return made_once("cases", fill)


def in_rows(wide):
    long = wide.reset_index(names="lesion").melt(["lesion", *wide.columns[2:]], value_name="path")
    return long.drop(columns="variable")


def test_two_views_and_the_facts_beat_one_view(cases, tiny_encoder, tmp_path):
    run, report = open_run(cases / "run"), gcbm_serve.evaluate(cases / "bundle", out=tmp_path / "report")
    assert (report["images"], len(run.ledger.images)) == (run.index.split_sizes["test"], 480)
    assert report["class_accuracy"] == run.index.metrics["class_accuracy"] > 0.85
    assert not {"age", "smoker"} & report["attribute_macro_f1"].keys()
    assert [(one["name"], one["weighted_kappa"] > 0.5) for one in report["grades"]] == [("shade", True)]
    assert "Weighted kappa" in (tmp_path / "report/report.html").read_text()
    options = {"encoder": tiny_encoder, "image_column": "front", **COLUMNS, **QUICKLY}
    alone = open_run(gcbm_serve.train(cases / "wide.csv", tmp_path / "one", **options))
    assert alone.index.metrics["class_accuracy"] < 0.7


def test_a_fact_is_never_read_or_doubted_and_may_be_missing(cases):
    model = Predictor.load(cases / "bundle")
    one, other = model.predict_batch(
        [[cases / f"{view}{n}.png" for view in ("front", "side")] for n in (1, 2)]
    )
    assert one.concept("age::75 and over").probability == other.concept("age::75 and over").probability
    assert one.concept("age::75 and over").contribution == pytest.approx(0, abs=1e-5)
    for trust in ("auto", 0.2):
        told = model.intervene(one, {"age": 81.5, "smoker": True}, trust=trust)
        assert (told.label, any(c.disputed for c in told.concepts)) == ("old", False)
    assert told.trust == 1
    assert model.intervene(one, {"age": None}).confidence == pytest.approx(one.confidence)


def test_every_door_gives_a_case_one_answer(cases, gcbm, tmp_path):
    wide, model = pd.read_csv(cases / "wide.csv")[:6], Predictor.load(cases / "bundle")
    wide[["front", "side"]] = f"{cases}/" + wide[["front", "side"]]
    expected = model.predict_batch(wide, similar=1)
    confidences, first = pytest.approx([one.confidence for one in expected], abs=1e-4), wide.iloc[1]

    gcbm_serve.score(cases / "bundle", wide, tmp_path / "wide.parquet", similar=1)
    scored = pd.read_parquet(tmp_path / "wide.parquet")
    assert scored["confidence"].tolist() == confidences
    assert scored["similar_1"].tolist() == [one.similar[0].path for one in expected]
    session = session_of(tmp_path / "wide.parquet")
    shown = session.predict(row := next(one for one in session.queue.rows(0, 6) if one.position == 1))
    assert (shown.views, shown.confidence) == (
        [first["side"]],
        pytest.approx(model.predict([first["front"], first["side"], np.nan]).confidence, abs=1e-4),
    )
    client = TestClient(review_app(session), base_url="http://127.0.0.1:3001")
    assert (
        client.get(f"/{session.queue.key}/rows/{row.number}/views/0")
        .headers["content-type"]
        .startswith("image/")
    )
    long = in_rows(wide)
    long.loc[11, "path"] = "gone.png"
    gcbm_serve.score(cases / "bundle", long, tmp_path / "long.parquet", case_column="lesion")
    scored = pd.read_parquet(tmp_path / "long.parquet")
    assert scored["confidence"][6:11].tolist() == pytest.approx(
        [one.confidence for one in expected[:5]], abs=1e-4
    )
    assert scored["error"].notna().tolist() == [at in (5, 11) for at in range(12)]

    facts = "--set", f"age={first['age']}", "--set", "smoker=yes"
    printed = gcbm("predict", cases / "bundle", first["front"], first["side"], "--case", *facts, "--json").out
    assert json.loads(printed)["confidence"] == pytest.approx(expected[1].confidence, abs=1e-4)
    with local_server(cases / "bundle") as server:
        files = [("images", Path(first[view]).read_bytes()) for view in ("front", "side")]
        fields = {
            "case": "true",
            "similar": "1",
            "overrides": json.dumps({"age": first["age"], "smoker": "yes"}),
        }
        (served,) = httpx.post(
            f"{server.url}/predict_batch", files=files, data=fields, trust_env=False
        ).json()["results"]
    assert served["confidence"] == pytest.approx(expected[1].confidence, abs=1e-4)
    assert served["similar"][0]["path"] == expected[1].similar[0].path


def test_a_model_of_single_images_takes_no_case(predictor, sign_images):
    with pytest.raises(ImageError, match="not trained on cases"):
        predictor.predict(sign_images[:2])


def load(frame, folder, tmp_path, **settings):
    frame.to_csv(tmp_path / "t.csv", index=False)
    return load_dataset(tmp_path / "t.csv", DataSettings(images=folder, **settings), 0)


def test_a_column_of_cases_gives_what_several_image_columns_do(cases, tmp_path):
    wide = pd.read_csv(cases / "wide.csv")[:60]
    one = load(wide, cases, tmp_path, image_column=["front", "side"], **COLUMNS)
    cuts = ",".join(map(str, one.schema.group_by_name["age"].cuts))
    same_cuts = COLUMNS | {"fact_columns": [f"age={cuts}", "smoker"]}
    other = load(long := in_rows(wide), cases, tmp_path, case_column="lesion", **same_cuts)
    assert one.of_images().paths == other.of_images().paths
    np.testing.assert_array_equal(one.facts, other.facts)
    assert one.schema.group_by_name["shade"].concepts == ("shade::1", "shade::2", "shade::10")
    assert len(one.schema.group_by_name["age"].cuts) == 4
    long.loc[60, "label"] = "another"
    with pytest.raises(DataError, match=r"row 62: the case of 'side0.png' has several classes"):
        load(long, cases, tmp_path, case_column="lesion", **COLUMNS)
    with pytest.raises(DataError, match="--image-column 'path' --image-column 'side'"):
        load(wide.rename(columns={"front": "path"})[["path", "side", "label", "shade"]], cases, tmp_path)


@pytest.mark.parametrize(
    ("cells", "flag", "order"),
    [
        (["10", "2", "1"], "label", ("1", "2", "10")),
        (["T10", "T2a", "T2b"], "label", ("T2a", "T2b", "T10")),
        (["severe", "Mild", "moderate"], "label", ("Mild", "moderate", "severe")),
        (["egg", "larva", "adult"], "label=egg,larva,adult", ("egg", "larva", "adult")),
        (["egg", "larva", "adult"], "label", "Nothing tells the order of 'label'"),
        (["egg", "larva", "adult"], "label=egg,adult", "lacks 'larva'"),
    ],
)
def test_grades_are_put_in_order_or_asked_about(cells, flag, order, cases, tmp_path):
    frame = pd.read_csv(cases / "wide.csv")[:30][["front", "red"]].assign(label=cells * 10)
    if isinstance(order, str):
        with pytest.raises(DataError, match=order):
            load(frame, cases, tmp_path, ordered_columns=flag)
    else:
        assert load(frame, cases, tmp_path, ordered_columns=flag).classes == order
