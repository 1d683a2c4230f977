"""One job at a time in a remote store. test_s3.py has a job that is refused, and one that is killed."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import pytest

from gcbm_serve import DataError, OutputError
from gcbm_serve.batch.execution import running
from gcbm_serve.batch.store import lease
from gcbm_serve.batch.store.folder import JobFolder
from gcbm_serve.batch.store.parts import Parts
from tests.gcbm_serve.batch.stores import FlatStore

OUT = "flat://bucket/out.csv"


def stored():
    return {file.name: file.read_bytes() for file in Path("store").iterdir()}


def test_of_two_that_claim_at_once_exactly_one_goes_on(flat, monkeypatch):
    for name in ("_BEAT_SECONDS", "_POLL_SECONDS"):
        monkeypatch.setattr(lease, name, 0.02)
    together, waited, ended, put = threading.Barrier(2), set(), threading.Event(), FlatStore.put_file

    def put_together(*arguments):
        """Each has found the store free before either writes, and both have written before either looks."""
        if threading.get_ident() in waited or len(waited) == 2:
            return put(*arguments)
        together.wait(60)
        put(*arguments)
        together.wait(60)
        return waited.add(threading.get_ident())

    def job():
        with JobFolder(OUT).locked():
            return ended.wait(60)

    monkeypatch.setattr(FlatStore, "put_file", put_together)
    with ThreadPoolExecutor(2) as pool:
        jobs = as_completed([pool.submit(job), pool.submit(job)])
        refusal = next(jobs).exception()
        ended.set()
        assert "Another job is writing" in str(refusal)
        assert next(jobs).result()
    assert stored() == {}


@pytest.mark.parametrize(("owner", "step"), [(Parts, "commit"), (running, "merge"), (JobFolder, "clear")])
def test_a_job_that_was_taken_over_changes_nothing_more(
    score, photos, flat, lapsed, monkeypatch, owner, step
):
    go_on, theirs = getattr(owner, step), {}

    def pause(*arguments):
        monkeypatch.setattr(owner, step, go_on)
        score("photos/0*", OUT, top_k=2, force=True)
        theirs.update(stored())
        go_on(*arguments)

    monkeypatch.setattr(owner, step, pause)
    with pytest.raises(OutputError, match="lost its lease"):
        score(photos, OUT)
    assert stored() == theirs
    assert flat.cat(OUT).count(b"\n") == 11


def test_a_job_that_never_began_leaves_no_lease(score, flat):
    with pytest.raises(DataError, match="no such file"):
        score("missing", OUT)
    assert stored() == {}


def test_a_store_whose_listings_lag_is_refused(score, photos, flat, monkeypatch):
    monkeypatch.setattr(FlatStore, "ls", lambda *_, **__: [])
    with pytest.raises(OutputError, match="doesn't list a file that was just written"):
        score(photos, OUT)
