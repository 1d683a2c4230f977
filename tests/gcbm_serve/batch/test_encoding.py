import os
import threading
from collections import defaultdict

import pytest

from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.batch.execution import encoding
from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.images import batches
from tests.gcbm_serve.batch.jobs import rows_of


def test_one_core_decodes_the_next_batch_while_the_model_runs(score, predictor, photos, monkeypatch):
    decoded, decode, run = threading.Semaphore(0), batches.decode_isolated, CpuBackend.run
    waits = [2 * predictor.batch_size]

    def counting(preprocessing, regions):
        frames = decode(preprocessing, regions)
        decoded.release(len(regions))
        return frames

    def waiting(self, pixels):
        assert all(decoded.acquire(timeout=60) for _ in range(waits.pop() if waits else 0))
        return run(self, pixels)

    monkeypatch.setattr(encoding, "decode_isolated", counting)
    monkeypatch.setattr(CpuBackend, "run", waiting)
    assert score(photos, "out", threads=1).scored == 20


def test_only_a_few_items_are_taken_ahead(predictor, photos):
    items = iter([Item("00.jpg", b"00.jpg")] * 1000)
    answers = encoding.ThreadedEncoder(predictor, FsPath.of(photos), cores=1, readers=2)(items)
    assert next(answers).faults == [None] * predictor.batch_size
    answers.close()
    assert len(list(items)) > 900


@pytest.mark.parametrize(("fault", "seconds"), [("os.kill(os.getpid(), 9)", 300), ("time.sleep(1000)", 3)])
def test_a_file_that_crashes_or_hangs_its_decoder_gets_an_error_row(
    score, photos, tmp_path, monkeypatch, fault, seconds
):
    (photos / "03.jpg").write_bytes(b"deadly")
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\nfrom gcbm_serve.images.preprocessing import Preprocessing as P\ncall = P.framed\n"
        f"P.framed = lambda self, it: {fault} if it.image == b'deadly' else call(self, it)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(batches, "_idle", defaultdict(list))
    monkeypatch.setattr(batches, "_MOST_SECONDS", seconds)
    assert (score(photos, "out").failed, len(rows_of("out"))) == (1, 20)
    assert "crashed the decoder" in rows_of("out")[3]["error"]
    for process in batches._idle[os.getpid()]:
        process.communicate()
