"""The store never acknowledges what it hasn't kept, and never touches a file that isn't its own."""

import resource
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from gcbm_serve import GcbmError
from service.feedback.correction import Decision, as_columns, correction_of
from service.feedback.store import FeedbackStore, NotSaved, StoredImage


@pytest.fixture
def file(tmp_path):
    return tmp_path / "feedback.sqlite"


@pytest.fixture
def add(file, predictor, image):
    state = predictor.predict(image).state

    def add_one(label, image=None, request_id=None, sha256="a" * 64):
        correction = correction_of(Decision(image_sha256=sha256, label=label), state, predictor)
        return FeedbackStore(file).add(correction, predictor.manifest, image, request_id)

    return add_one


def labels(file):
    return [decision.label for decision in FeedbackStore(file).decisions()]


def execute(file, statement):
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        return database.execute(statement).fetchone()


def test_a_repeat_is_stored_once_and_a_change_of_mind_every_time(file, add):
    FeedbackStore.for_writing(file)
    assert add("stop") == add("stop")
    add("one way")
    add("stop")
    assert labels(file) == ["stop", "one way", "stop"]


def test_a_late_retry_is_known_by_its_id(file, add):
    FeedbackStore.for_writing(file)
    first = add("stop", request_id="1")
    add("one way", request_id="2")
    assert add("stop", request_id="1") == first
    with pytest.raises(GcbmError, match="Another correction has the request_id"):
        add("first aid", request_id="1")
    assert labels(file) == ["stop", "one way"]


def test_writers_may_create_a_store_at_once(file, add):
    def open_and_add(number):
        FeedbackStore.for_writing(file)
        add("stop", sha256=f"{number:064}")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(open_and_add, range(8)))
    assert labels(file) == ["stop"] * 8
    assert execute(file, "PRAGMA journal_mode") == ("wal",)


@contextmanager
def room_for(size):
    """Writing past `size` bytes of a file fails, as it does on a full disk."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_is_an_error_and_harms_nothing(file, add):
    store, large = FeedbackStore.for_writing(file), StoredImage(".png", bytes(500_000))
    add("stop")
    with room_for(100_000), pytest.raises(NotSaved, match=r"not saved: .*disk"):
        add("one way", large)
    assert (labels(file), dict(store.images(["a" * 64]))) == (["stop"], {})
    add("one way", large)
    assert (labels(file), dict(store.images(["a" * 64]))) == (["stop", "one way"], {"a" * 64: large})


def test_a_deleted_store_takes_nothing(file, add):
    FeedbackStore.for_writing(file)
    file.unlink()
    with pytest.raises(NotSaved):
        add("stop")
    assert not file.exists()


def newer(file):
    FeedbackStore.for_writing(file)
    execute(file, "PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda file: file.write_text("path,label\n" * 100), "not a database"),
        (lambda file: execute(file, "CREATE TABLE corrections (note)"), "not a feedback store"),
        (newer, "format 99, which is newer"),
    ],
)
@pytest.mark.parametrize("use", [FeedbackStore.for_writing, labels])
def test_another_kind_of_file_is_refused_and_left_alone(file, make, words, use):
    make(file)
    content = file.read_bytes()
    with pytest.raises(GcbmError, match=words):
        use(file)
    assert (file.read_bytes(), list(file.parent.iterdir())) == (content, [file])


@pytest.mark.parametrize(
    "damage",
    [
        "annotations SET value = '{'",
        "corrections SET image_sha256 = '../a'",
        "images SET suffix = '/../a'",
    ],
)
def test_a_damaged_row_is_named(gcbm, file, add, damage):
    FeedbackStore.for_writing(file)
    add("stop", StoredImage(".png", b"content"))
    execute(file, f"UPDATE {damage}")
    assert "Can't read the store" in gcbm("feedback", file, "--out", file.with_suffix(".csv"), code=2).err


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(GcbmError, match="it is a folder"):
        FeedbackStore.for_writing(tmp_path)


def test_overrides_get_one_spelling(predictor):
    given = {"shape::square": True, "colour": "BLUE", "red_border": "no", "symbol::bar": 0.8}
    columns = {"shape": "square", "colour": "blue", "red_border": 0, "symbol::bar": 0.8}
    assert as_columns(given, predictor.manifest) == columns
