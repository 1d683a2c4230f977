"""Jobs from and to a real S3 server, moto's, on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import s3fs
from moto.server import ThreadedMotoServer
from starlette.testclient import TestClient

import gcbm_serve
from gcbm_serve import GcbmError
from gcbm_serve.batch.store import lease
from gcbm_serve.batch.store.results import open_job
from service.review.app import review_app
from tests.gcbm_serve.batch.jobs import column, rows_of, tar_of
from tests.reviewing import filled_cells, say, session_of

PAGE = 7

# It commits as often as the tests' own jobs, and from its third commit on waits to be killed.
_STALLING = """
import sys, time
from pathlib import Path
import gcbm_serve
from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import lease, parts, planning

planning._MOST_PART_ROWS, running.COMMIT_ROWS, running.COMMIT_SECONDS = 8, 6, 1000
lease._BEAT_SECONDS = 0.1
commit = parts.Parts.commit

def stalling(self, rows):
    if len(self) >= 12:
        Path("stalled").write_text(str(len(self)))
        time.sleep(600)
    commit(self, rows)

parts.Parts.commit = stalling
gcbm_serve.score(*sys.argv[1:])
"""


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(endpoint, photos, monkeypatch):
    """The bucket `lab`, with the twenty photos. Nothing leads to AWS, or to its instance metadata."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "MOTO_S3_DEFAULT_MAX_KEYS": str(PAGE),
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    store = s3fs.S3FileSystem(use_listings_cache=False)
    store.mkdir("lab")
    store.pipe({f"lab/photos/{photo.name}": photo.read_bytes() for photo in photos.iterdir()})
    yield store
    store.rm("lab", recursive=True)


def answers(rows):
    return [(row["path"], row["label"], row["confidence"], row["error"]) for row in rows]


def test_a_listing_of_several_pages_with_awkward_keys(s3, score, photos):
    assert s3.call_s3("list_objects_v2", Bucket="lab", Prefix="photos/")["KeyCount"] == PAGE
    for name in ("a b+c%20#1.jpg", "größe/[x].jpg"):
        (photos / name).parent.mkdir(exist_ok=True)
        s3.pipe_file(f"lab/photos/{name}", shutil.copy(photos / "00.jpg", photos / name).read_bytes())
    s3.call_s3("put_object", Bucket="lab", Key="photos/größe/")  # How AWS's console marks a folder.
    score("photos", "local.parquet")
    assert score("s3://lab/photos", "s3://lab/out/scores.parquet").rows == 22
    s3.get_file("lab/out/scores.parquet", "remote.parquet")
    assert answers(rows_of("remote.parquet")) == answers(rows_of("local.parquet"))


def test_a_job_keeps_others_out_until_it_is_killed(s3, score, tiny_bundle, encoded, monkeypatch):
    with subprocess.Popen(
        [sys.executable, "-c", _STALLING, tiny_bundle, "s3://lab/photos", "s3://lab/out/"]
    ) as job:
        while job.poll() is None and not Path("stalled").exists():
            time.sleep(0.05)
        try:
            with pytest.raises(GcbmError, match="Another job is writing s3://lab/out"):
                score("s3://lab/photos", "s3://lab/out/", force=True)
        finally:
            job.kill()
    assert job.returncode == -signal.SIGKILL
    assert s3.find("lab/out/_job/lease")
    monkeypatch.setattr(lease, "_LAPSE_SECONDS", 0)
    with pytest.raises(GcbmError, match="is not finished"):
        open_job("s3://lab/out/")
    score("s3://lab/photos", "s3://lab/out/")
    assert sum(encoded) == 20 - 12
    score("photos", "local.parquet")
    assert answers(open_job("s3://lab/out/").rows()) == answers(rows_of("local.parquet"))
    assert not s3.find("lab/out/_job/pieces") + s3.find("lab/out/_job/lease")
    assert gcbm_serve.drift(tiny_bundle, "s3://lab/out/", baseline="local.parquet")["images"] == 20


def test_only_what_changed_in_the_store_is_scored_again(s3, score, photos, encoded):
    score("s3://lab/photos", "s3://lab/out/")
    s3.pipe({f"lab/photos/{name}": (photos / "19.jpg").read_bytes() for name in ("03.jpg", "new.jpg")})
    encoded.clear()
    assert score("s3://lab/photos", "s3://lab/out/", incremental=True).rows == 21
    assert sum(encoded) == 2


def test_a_table_sees_an_image_that_changed_since_the_last_job(s3, score, photos, encoded):
    s3.pipe_file("lab/photos/list.csv", b"path\n00.jpg\n01.jpg\n")
    score("s3://lab/photos", "all.parquet")
    score("s3://lab/photos/list.csv", "out.parquet")
    s3.pipe_file("lab/photos/01.jpg", (photos / "19.jpg").read_bytes())
    encoded.clear()
    score("s3://lab/photos/list.csv", "out.parquet", incremental=True)
    assert sum(encoded) == 1


def test_a_job_that_another_process_finished_is_seen_to_be(s3, score):
    score("s3://lab/photos", "s3://lab/out/")
    s3.mv("lab/out/_SUCCESS", "lab/marker")
    with pytest.raises(GcbmError, match="is not finished"):
        open_job("s3://lab/out/")
    s3fs.S3FileSystem().ls("lab/out")
    s3.mv("lab/marker", "lab/out/_SUCCESS")
    assert len(open_job("s3://lab/out/")) == 20


def test_shards_by_a_glob(s3, score, photos):
    for shard in "ab":
        s3.pipe_file(f"lab/shards/{shard}.tar", tar_of({"x.jpg": (photos / "00.jpg").read_bytes()}))
    score("s3://lab/shards/*.tar", "out.parquet")
    assert column(rows_of("out.parquet"), "path") == ["a.tar/x.jpg", "b.tar/x.jpg"]


def test_a_missing_bucket_is_named(s3, score):
    with pytest.raises(GcbmError, match="s3://elsewhere"):
        score("s3://elsewhere/photos", "out.parquet")


def test_a_mistyped_bucket_for_the_output_is_not_created(s3, score, photos):
    with pytest.raises(GcbmError, match="s3://labb"):
        score(photos, "s3://labb/scores/")
    assert not s3fs.S3FileSystem(skip_instance_cache=True).exists("labb")


def test_a_job_is_reviewed_and_its_images_are_kept(s3, score, photos, gcbm, tmp_path):
    score("s3://lab/photos", "s3://lab/out/scores.parquet", keep_state=True)
    session = session_of("s3://lab/out/scores.parquet", table=tmp_path / "said.csv")
    client = TestClient(review_app(session), base_url="http://127.0.0.1:3001")
    say(client, session, 0, reviewer="ana", label="stop").raise_for_status()
    gcbm("feedback", session.store.file, "--out", tmp_path / "kept.csv")
    [row] = filled_cells(tmp_path / "kept.csv")
    assert row["label"] == "stop"
    assert (tmp_path / row["path"]).read_bytes() == (photos / session.queue.rows(0, 1)[0].path).read_bytes()
