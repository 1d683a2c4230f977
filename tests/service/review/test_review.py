"""`gcbm review`: its routes in this process, and its command."""

import io
import shutil
import signal
import socket
import tarfile

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from starlette.testclient import TestClient

import gcbm_serve
from service.review.app import review_app
from tests.reviewing import reviewing, rows_of, say, session_of


class Console:
    """What the console asks of the server."""

    def __init__(self, scores, everything=False, bundle=None, images=None, table=None):
        self.session = session_of(scores, everything, bundle, images, table)
        self.client = TestClient(review_app(self.session, "day shift"), base_url="http://127.0.0.1:3001")
        self.key = self.job()["key"]

    def job(self):
        return self.client.get("/model").json()["job"]

    def get(self, route, **options):
        return self.client.get(f"/{self.key}/{route}", **options)

    def rows(self):
        pages = range(-(-self.job()["rows"] // 50))
        return [row for index in pages for row in self.get(f"pages/{index}").json()["rows"]]

    def number(self, path):
        return next(row["number"] for row in self.rows() if row["path"].endswith(path))

    def decide(self, row, headers=None, **fields):
        return say(self.client, self.session, row, headers, **fields)


def test_the_doubtful_rows_come_worst_first(scores):
    scored = [row for row in rows_of(scores) if not row["error"]]
    novel = sorted((r for r in scored if r["review_reason"] == "novel"), key=lambda r: -float(r["novelty"]))
    others = sorted((r for r in scored if r not in novel), key=lambda r: float(r["confidence"]))
    doubtful = [row["path"] for row in [*novel, *others] if row["needs_review"] == "true"]
    assert 0 < len(novel) < len(doubtful) < len(scored)
    assert [row["path"] for row in Console(scores).rows()] == doubtful
    assert [row["path"] for row in Console(scores, True).rows()] == [row["path"] for row in [*novel, *others]]


def test_kept_states_need_no_encoder_and_a_moved_bundle_must_be_the_jobs(
    gcbm, calibrated, wide_bundle, photos, tmp_path
):
    bundle, scores = shutil.copytree(calibrated, tmp_path / "bundle"), tmp_path / "scores"
    gcbm_serve.score(bundle, photos, scores, keep_state=True)
    moved = bundle.rename(tmp_path / "moved")
    (moved / "model.onnx").unlink()
    assert "name it with --bundle" in gcbm("review", scores, "--port", 0, code=2).err
    assert (
        "not the model that scored"
        in gcbm("review", scores, "--port", 0, "--bundle", wide_bundle, code=2).err
    )

    console = Console(scores, bundle=str(moved))
    assert console.get("rows/3/prediction").json()["confidence"] == pytest.approx(
        console.rows()[3]["confidence"], abs=1e-4
    )
    assert console.session.table == tmp_path / "scores.corrections.csv"


def test_without_states_the_images_are_encoded_again(calibrated, photos, tmp_path):
    gcbm_serve.score(calibrated, photos, tmp_path / "scores.jsonl")
    console = Console(tmp_path / "scores.jsonl")
    assert console.get("rows/3/prediction").json()["label"] == console.rows()[3]["label"]
    assert console.decide(3, label="stop").json()["progress"]["reviewed"] == 1


def test_images_are_served_by_number_and_converted_where_needed(scores, photos, refusal):
    console = Console(scores, everything=True)
    assert (
        console.get(f"rows/{console.number('0007.jpg')}/image").content == (photos / "0007.jpg").read_bytes()
    )
    scan = console.get(f"rows/{console.number('scan.tif')}/image")
    assert scan.headers["content-type"] == "image/png"
    assert np.array_equal(Image.open(io.BytesIO(scan.content)), Image.open(photos / "scan.tif"))
    assert max(Image.open(io.BytesIO(console.get("rows/9/thumbnail").content)).size) == 132
    for route in ("rows/62/image", "rows/-1/image", "rows/0007.jpg/image", f"rows/{10**30}/image", "pages/2"):
        assert refusal(console.get(route), 404, "not_found")


def test_other_sites_and_other_reviews_tabs_get_nothing(scores, refusal):
    console = Console(scores)
    strangers = [
        {"Host": "rebound.example:3001"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Origin": "http://127.0.0.1:8080"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ]
    for headers in strangers:
        assert refusal(console.get("rows/0/image", headers=headers), 403, "forbidden")
        assert refusal(console.decide(0, headers, label="stop"), 403, "forbidden")
    assert console.client.get("/ui", headers={"Sec-Fetch-Site": "cross-site"}).is_success
    assert console.get("rows/0/image", headers={"Host": "localhost:9000"}).is_success
    console.key = Console(scores, everything=True).key
    assert "earlier review" in refusal(console.get("rows/0/prediction"), 404, "not_found")
    assert console.session.store.decisions() == []


def test_it_resumes_after_the_last_decision_and_comes_back_for_the_skipped(scores):
    console = Console(scores)
    last = console.job()["rows"] - 1
    for row, fields, next_open in [
        (0, {"label": "stop"}, 1),
        (5, {"shape": "circle"}, 5),
        (5, {"label": False}, 6),
        (last, {"label": "stop"}, 1),
        (0, {"(class)": None}, 0),
    ]:
        assert console.decide(row, **fields).is_success
        assert Console(scores).job()["next_open"] == next_open
    assert console.job()["reviewed"] == 2


def test_the_table_is_one_that_score_takes_and_is_made_again_if_lost(
    gcbm, scores, calibrated, photos, refusal
):
    console = Console(scores, everything=True)
    console.decide(console.number("0007.jpg"), label="stop", shape="octagon")
    assert refusal(console.decide(0, label="go"), 422, "invalid_label")
    table = scores.with_name("scores.corrections.csv")
    (row,) = rows_of(table)
    assert (table.parent / row["path"]).samefile(photos / "0007.jpg")

    table.unlink()
    Console(scores)
    for number, source in enumerate([scores, photos / "0007.jpg"]):
        out = scores.with_name(f"again{number}.csv")
        gcbm("score", calibrated, source, "--out", out, "--overrides", table, "--max-error-rate", 1)
        assert [(r["path"], float(r["shape::octagon"])) for r in rows_of(out) if r["overrides"]] == [
            ("0007.jpg", 1)
        ]


def test_moved_and_changed_images(gcbm, calibrated, sign_images, tmp_path):
    folder, scores = tmp_path / "photos", tmp_path / "scores.parquet"
    folder.mkdir()
    for name in ("kept.jpg", "replaced.jpg"):
        shutil.copy(sign_images[0], folder / name)
    gcbm_serve.score(calibrated, folder, scores, keep_state=True)
    console = Console(scores, everything=True)
    assert [console.decide(row, label="stop").json()["progress"]["reviewed"] for row in (0, 1)] == [1, 2]

    moved = folder.rename(tmp_path / "moved")
    assert "with --images" in gcbm("review", scores, "--all", "--port", 0, code=2).err
    shutil.copy(sign_images[1], moved / "replaced.jpg")
    console = Console(scores, everything=True, images=moved)
    assert console.job()["next_open"] == console.number("replaced.jpg")
    assert [row["path"] for row in rows_of(console.session.table)] == ["moved/kept.jpg"]


def fill(folder, **images):
    folder.mkdir(exist_ok=True)
    for name, image in images.items():
        shutil.copy(image, folder / f"{name}.jpg")
    return folder


def labels_in(table):
    return {row["path"]: row["label"] for row in rows_of(table)}


def test_jobs_that_share_a_table_keep_each_decision_on_its_image(gcbm, calibrated, sign_images, tmp_path):
    table = tmp_path / "corrections.csv"
    gcbm_serve.score(calibrated, fill(tmp_path / "mon", a=sign_images[0], b=sign_images[1]), tmp_path / "1")
    gcbm_serve.score(calibrated, fill(tmp_path / "tue", a=sign_images[2]), tmp_path / "2")
    monday = Console(tmp_path / "1", everything=True, table=table)
    for row in (0, 1):
        monday.decide(row, label="stop")
    tuesday = Console(tmp_path / "2", everything=True, table=table)
    assert (tuesday.job()["reviewed"], tuesday.rows()[0]["decision"]) == (0, None)
    tuesday.decide(0, label="one way")
    assert labels_in(table) == {"mon/a.jpg": "stop", "mon/b.jpg": "stop", "tue/a.jpg": "one way"}
    assert Console(tmp_path / "1", everything=True, table=table).job()["reviewed"] == 2
    gcbm("feedback", tuesday.session.store.file, "--out", tmp_path / "again.csv")
    assert labels_in(tmp_path / "again.csv") == labels_in(table)

    fill(tmp_path / "mon", a=sign_images[3])
    tuesday.decide(0, label="no entry")
    tuesday.session.write_table()  # As when it stops.
    assert labels_in(table) == {"mon/b.jpg": "stop", "tue/a.jpg": "no entry"}
    gcbm("feedback", tuesday.session.store.file, "--out", tmp_path / "again.csv", "--force", code=1)
    assert labels_in(tmp_path / "again.csv") == labels_in(table)


def test_score_takes_the_table_of_linked_folders(calibrated, sign_images, tmp_path):
    fill(tmp_path / "real", a=sign_images[0])
    (tmp_path / "real/sub").symlink_to(fill(tmp_path / "far", b=sign_images[1]))
    (tmp_path / "photos").symlink_to("real")
    gcbm_serve.score(calibrated, tmp_path / "photos", tmp_path / "scores", keep_state=True)
    console = Console(tmp_path / "scores", everything=True)
    for row in (0, 1):
        console.decide(row, shape="circle")
    gcbm_serve.score(calibrated, tmp_path / "photos", tmp_path / "again.csv", overrides=console.session.table)
    assert {row["path"]: row["overrides"] for row in rows_of(tmp_path / "again.csv")} == dict.fromkeys(
        ["a.jpg", "sub/b.jpg"], '{"shape": "circle"}'
    )


def test_a_shards_images_are_stored_for_training(gcbm, calibrated, sign_images, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        shard.add(sign_images[4], "a.jpg")
    gcbm_serve.score(calibrated, tmp_path / "shard.tar", tmp_path / "scores.csv", keep_state=True)
    console = Console(tmp_path / "scores.csv", everything=True)
    console.decide(0, label="stop", red_border=1)
    assert Console(tmp_path / "scores.csv", everything=True).job()["reviewed"] == 1
    again = tmp_path / "again.csv"
    gcbm("score", calibrated, tmp_path / "shard.tar", "--out", again, "--overrides", console.session.table)
    assert float(rows_of(again)[0]["red_border"]) == 1
    gcbm("feedback", console.session.store.file, "--out", tmp_path / "training.csv")
    (row,) = rows_of(tmp_path / "training.csv")
    assert (tmp_path / row["path"]).read_bytes() == sign_images[4].read_bytes()


def test_a_long_table_is_written_in_the_background_and_says_so(scores, monkeypatch):
    monkeypatch.setattr("service.review.table_file._WRITTEN_AT_ONCE", 0)
    monkeypatch.setattr("service.review.table_file._SECONDS_BETWEEN_WRITES", 600)
    console = Console(scores)
    assert console.decide(0, label="stop").json()["progress"]["table_behind"]
    assert rows_of(console.session.table) == []
    timer = console.session.tracker.file._timer
    timer.cancel()
    timer.function()
    assert not console.get("progress").json()["table_behind"]
    assert [row["label"] for row in rows_of(console.session.table)] == ["stop"]


def test_a_blind_reading_counts_and_shows_only_its_own_and_dismissals_last(scores):
    console = Console(scores)
    console.decide(0, label="stop", reviewer="A")
    console.client.post(f"/{console.key}/dismiss", json={"row": 1, "dismissed": True}).raise_for_status()
    console = Console(scores)
    for reading, status, label, next_open in [
        ({"reviewer": "B"}, "decided", "stop", 2),
        ({"reviewer": "B", "blind": True}, "open", None, 0),
        ({"reviewer": "A", "blind": True}, "decided", "stop", 2),
    ]:
        first, second, *_ = console.get("pages/0", params=reading).json()["rows"]
        assert (first["status"], (first["decision"] or {}).get("label")) == (status, label)
        assert second["status"] == "dismissed"
        assert console.get("progress", params=reading).json()["next_open"] == next_open


def test_mistakes_are_named_and_lose_nothing(gcbm, scores, signs):
    def message(*args):
        return gcbm("review", *args, code=2).err

    assert "not the output of gcbm score" in message(signs)
    content = scores.read_bytes()
    assert "is not from gcbm review" in message(scores, "--port", 0, "--out", scores)
    assert "end in .csv" in message(scores, "--port", 0, "--out", scores.with_suffix(".xlsx"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in message(scores, "--port", taken.getsockname()[1])
    assert scores.read_bytes() == content
    assert {path.name for path in scores.parent.iterdir()} == {"scores.csv", "scores.csv.job"}


def test_nothing_to_review_is_told_from_a_model_that_marks_nothing(
    gcbm, frozen_bundle, calibrated, scores, photos, tmp_path
):
    sure = photos / next(row["path"] for row in rows_of(scores) if row["needs_review"] == "false")
    assert "0 marked for review" in gcbm("score", calibrated, sure, "--out", tmp_path / "sure.csv").out
    assert "needs review. --all" in gcbm("review", tmp_path / "sure.csv").out
    for command in (["score", frozen_bundle, sure, "--out"], ["review"]):
        said = gcbm(*command, tmp_path / "unsure.csv").out
        assert "not calibrated" in said
        assert "gcbm calibrate" in said


def test_it_listens_on_loopback_and_stops_cleanly(scores):
    with reviewing(scores) as (process, url):
        assert httpx.get(url, timeout=120, trust_env=False).is_success
        assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
        process.send_signal(signal.SIGINT)
        assert "scores.corrections.csv lists" in process.stdout.read()
        assert process.wait(120) == 0
