import errno
import itertools
import json
import shutil
from pathlib import Path

import pytest

import gcbm_serve
from gcbm_serve import ArtifactError, OutputError
from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import parts
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.results import open_job
from gcbm_serve.system import storage
from tests.gcbm_serve.batch.jobs import Stopped, column, rows_of, stop_after
from tests.gcbm_serve.batch.stores import FlatStore

DOC_STRING = b"\x32\x01x"  # A field that any ONNX file may end with.


@pytest.fixture
def expected(score, photos):
    score(photos, "expected")
    return rows_of("expected")


@pytest.fixture
def stopped(score):
    def start(source, out, commits, **options):
        with pytest.MonkeyPatch.context() as patch:
            stop_after(patch, commits)
            with pytest.raises(Stopped):
                score(source, out, **options)

    return start


def grow(photos):
    shutil.copy(photos / "19.jpg", photos / "04b.jpg")
    (photos / "10.jpg").write_bytes((photos / "18.jpg").read_bytes())
    (photos / "01.jpg").unlink()


@pytest.mark.parametrize("options", [{}, {"force": True}, {"incremental": True}])
def test_a_resume_scores_only_what_was_not_committed(score, photos, expected, stopped, encoded, options):
    stopped(photos, "out.parquet", commits=2, **options)
    assert not Path("out.parquet").exists()
    with pytest.raises(ArtifactError, match="not finished"):
        open_job("out.parquet")
    encoded.clear()
    assert score(photos, "out.parquet", **options).scored == sum(encoded) == 8
    assert rows_of("out.parquet") == expected


def test_a_slow_job_commits_by_the_clock_and_has_the_same_parts(
    score, photos, expected, stopped, monkeypatch
):
    monkeypatch.setattr(running, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(parts, "_MOST_CHUNKS", 2)
    stopped(photos, "out", commits=5)
    assert score(photos, "out").scored == 10
    assert rows_of("out") == expected
    assert sorted(path.name for path in Path("out").rglob("*.parquet")) == sorted(
        path.name for path in Path("expected").rglob("*.parquet")
    )


def test_ctrl_c(gcbm, tiny_bundle, photos, expected):
    with pytest.MonkeyPatch.context() as patch:
        stop_after(patch, 1, KeyboardInterrupt)
        assert "same command resumes" in gcbm("score", tiny_bundle, photos, "--out", "out", code=130).err
    assert "after 6 of 20 rows" in gcbm("score", tiny_bundle, photos, "--out", "out").err
    assert rows_of("out") == expected


def test_a_disk_that_fills_at_any_write(score, photos, expected):
    for room in itertools.count():
        out, left = Path(f"{room}.parquet"), iter(range(room))

        def flush(_, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(storage, "flush", flush)
            try:
                score(photos, out)
                break
            except OutputError as error:
                message = str(error)
        assert "No space left on device" in message
        assert "same command resumes" in message
        assert not out.exists() or rows_of(out) == expected
        score(photos, out)
        assert rows_of(out) == expected
    assert room > 10


@pytest.mark.parametrize(("incremental", "fault"), [(False, ConnectionError), (True, Stopped)])
def test_a_store_that_fails_at_any_request(score, photos, flat, lapsed, incremental, fault):
    """After a `Stopped`, no request gets through, so a torn upload stays."""
    out, options = "flat://bucket/out.csv", {"incremental": incremental}
    if incremental:
        score(photos, out)
        grow(photos)
    before = shutil.copytree("store", "before")
    score(photos, "expected.csv")
    for sound in itertools.count():
        shutil.rmtree("store")
        shutil.copytree(before, "store")
        writes = itertools.count()

        def fail(action, key, sound=sound, writes=writes):
            if action != "get" and ((at := next(writes)) == sound or (at > sound and fault is Stopped)):
                raise fault("The store is down")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(FlatStore, "before", staticmethod(fail))
            try:
                score(photos, out, **options)
                break
            except (OutputError, Stopped):
                pass
        if fault is ConnectionError and flat.exists(out):
            assert flat.cat(out).count(b"\n") == 21
        score(photos, out, **options)
        assert flat.cat(out) == Path("expected.csv").read_bytes(), sound
    assert sound > 10


def test_a_read_that_fails_once_is_tried_again(score, photos, expected, flat, monkeypatch):
    flat.pipe({f"bucket/{path.name}": path.read_bytes() for path in photos.iterdir()})
    failures = ["bucket/03.jpg", *["bucket/05.jpg"] * 3]

    def fail(action, key):
        if key in failures:
            failures.remove(key)
            raise TimeoutError("The store is slow")

    monkeypatch.setattr(FlatStore, "before", staticmethod(fail))
    assert score("flat://bucket", "out").failed == 1
    assert "The store is slow" in rows_of("out")[5]["error"]
    assert score("flat://bucket", "out", incremental=True).scored == 1
    assert column(rows_of("out"), "label") == column(expected, "label")


@pytest.mark.parametrize("finished", [False, True])
def test_the_rows_of_two_jobs_are_never_mixed(score, photos, stopped, altered_bundle, finished):
    score(photos, "out") if finished else stopped(photos, "out", commits=2)
    kept = rows_of("out")
    Path("t.csv").write_text("path,colour\n01.jpg,blue\n")
    for options, cause in [
        ({"top_k": 2}, "--top-k 5"),
        ({"keep_state": True, "incremental": True}, "no --keep-state"),
        ({"overrides": "t.csv"}, "other overrides"),
    ]:
        with pytest.raises(OutputError, match=cause):
            score(photos, "out", **options)
    for change, cause in [
        ({"model_id": "0123456789abcdef"}, "another model"),
        ({"precision": "int8"}, "another bundle"),
    ]:
        with pytest.raises(OutputError, match=cause):
            gcbm_serve.score(altered_bundle(**change), photos, "out", incremental=True)
    with pytest.raises(OutputError, match="another input"):
        score(shutil.copytree(photos, "others"), "out")
    (photos / "19.jpg").write_bytes((photos / "00.jpg").read_bytes())
    with pytest.raises(OutputError, match=r"another input.*--incremental"):
        score(photos, "out")
    assert rows_of("out") == kept
    assert score("photos/0*", "out", top_k=2, force=True).scored == len(rows_of("out")) == 10


def test_another_export_of_the_model_resumes(photos, stopped, altered_bundle):
    stopped(photos, "out", commits=2)
    assert gcbm_serve.score(altered_bundle(DOC_STRING, metrics={}, baseline=[]), photos, "out").scored == 8


def test_another_rounding_of_the_model_is_refused(photos, altered_bundle):
    gcbm_serve.score(altered_bundle(precision="int8"), photos, "out")
    with pytest.raises(OutputError, match="another bundle"):
        gcbm_serve.score(altered_bundle(DOC_STRING, precision="int8"), photos, "out", incremental=True)


def test_a_second_job_on_the_same_output_is_refused(score, photos):
    with JobFolder("out.csv").locked(), pytest.raises(OutputError, match="Another job"):
        score(photos, "out.csv", force=True)
    assert score(photos, "out.csv").rows == 20


def test_a_users_own_files_are_safe(score, photos):
    Path("mine.csv").write_text("path\nphotos/00.jpg\n")
    for source, out, force, cause in [
        (photos, "mine.csv", False, "already exists"),
        ("mine.csv", "mine.csv", True, "read by this job"),
        ("mine.csv", "photos", True, "holds other files"),
        (photos, "out.xlsx", False, "Can't write .xlsx"),
        (photos, "mine.csv/out", False, "Can't write"),
    ]:
        with pytest.raises(OutputError, match=cause):
            score(source, out, force=force)
    assert sorted(path.name for path in Path().iterdir()) == ["mine.csv", "photos"]
    assert Path("mine.csv").read_text() == "path\nphotos/00.jpg\n"
    score(photos, "mine.csv", force=True)
    with Path("mine.csv").open("a") as file:
        file.write("a note of mine\n")
    with pytest.raises(OutputError, match="has been changed"):
        score(photos, "mine.csv", incremental=True)
    score(photos, "out")
    Path("out/notes.txt").touch()
    assert score(photos, "out", force=True).scored == 20
    assert Path("out/notes.txt").exists()


def test_what_is_lost_after_the_end_is_made_again(score, photos, expected):
    score(photos, "out.parquet")
    Path("out.parquet").unlink()
    assert score(photos, "out.parquet").scored == 0
    assert rows_of("out.parquet") == expected
    Path("out.parquet.job/part-00000001.parquet").unlink()
    Path("out.parquet.job/_job/inputs/00000002.parquet").unlink()
    assert score(photos, "out.parquet").scored == 12
    assert list(open_job("out.parquet").rows()) == expected


def test_a_record_that_is_newer_or_damaged(score, photos):
    score(photos, "out")
    index = Path("out/_job/job.json")
    for text, message in [(json.dumps({"format_version": 99}), "Upgrade gcbm-serve"), ("[", "damaged")]:
        index.write_text(text)
        for attempt in (lambda: score(photos, "out"), lambda: open_job("out")):
            with pytest.raises(ArtifactError, match=message):
                attempt()
    assert score(photos, "out", force=True).scored == 20


@pytest.mark.parametrize("out", ["out", "out.parquet"])
def test_incremental_scores_what_is_new_or_changed(score, photos, encoded, out):
    options = {"keep_state": True, "incremental": True}
    score(photos, out, **options)
    assert score(photos, out, **options).scored == 0
    grow(photos)
    Path("t.csv").write_text("path,colour\n15.jpg,blue\n")
    encoded.clear()
    assert score(photos, out, overrides="t.csv", **options).scored == sum(encoded) == 3
    score(photos, "fresh", overrides="t.csv", **options)
    rows, fresh = ([row | {"state": bool(row["state"])} for row in rows_of(path)] for path in (out, "fresh"))
    assert rows == [pytest.approx(row, abs=1e-5) for row in fresh]
    assert not list(Path().rglob("carried.sqlite"))


def test_an_update_can_add_overrides_under_a_sensitivity_target(altered_bundle, photos, signs):
    gcbm_serve.calibrate(bundle := altered_bundle(), signs, sensitivity={"stop": 0.9})
    gcbm_serve.score(bundle, photos, "out")
    Path("t.csv").write_text("path,colour\n15.jpg,blue\n")
    assert gcbm_serve.score(bundle, photos, "out", overrides="t.csv", incremental=True).scored == 1
    gcbm_serve.score(bundle, photos, "fresh", overrides="t.csv")
    assert "by_rule" in rows_of("out")[0]
    assert rows_of("out") == [pytest.approx(row, abs=1e-5) for row in rows_of("fresh")]


def test_an_update_that_was_stopped_can_be_updated(score, photos, stopped):
    score(photos, "out")
    grow(photos)
    stopped(photos, "out", commits=1, incremental=True)
    shutil.copy(photos / "00.jpg", photos / "00b.jpg")
    assert score(photos, "out", incremental=True).scored == 2
    score(photos, "fresh")
    assert rows_of("out") == [pytest.approx(row, abs=1e-5) for row in rows_of("fresh")]
