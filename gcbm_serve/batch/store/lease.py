"""Keeping other jobs out of a remote store, which has no lock that ends with its process.

A job writes a *claim* under a name of its own, and goes on only if it then finds no other. Of two that claim
at once, at least one finds the other, in any store that lists what has just been written. While the job
lives, it adds a numbered *beat* every few seconds. Another job that sees no new beat for a while removes the
claim. Each counts that time by its own clock, and none reads a time that another wrote.

A claim is never written twice, so a job that has lost its lease can't get it back by waking up.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from gcbm_serve.batch.inputs.paths import FsPath
from gcbm_serve.errors import DataError, GcbmError, OutputError
from gcbm_serve.system.terminal import notice

_BEAT_SECONDS = 2.0
_LAPSE_SECONDS = 10.0  # Room for a few beats that fail, and all that a killed job makes the next one wait.
_POLL_SECONDS = 0.5
_BEAT = ".beat"
_CHANCE = random.SystemRandom()  # Two programs that set the same seed would step back in step.


class OutputTaken(OutputError):
    """Another job has the output."""

    @classmethod
    def by_running_job(cls, output: str) -> "OutputTaken":
        return cls(f"Another job is writing {output}. Wait for it, or choose another --out.")


class Lease:
    def __init__(self, folder: FsPath, output: str) -> None:
        self._folder, self._output = folder, output
        self._claim: FsPath | None = None

    def check(self) -> None:
        """Raise if the lease was taken and has been lost. It asks the store, as a pause may stop clocks."""
        if self._claim and not self._claim.is_file():
            raise OutputTaken(
                f"This job has lost its lease on {self._output}, so it stops. Another job has taken over, or "
                f"{self._folder} was deleted. If none is running, the same command resumes."
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        self._claim = claim = self._take()
        ended = threading.Event()
        beating = threading.Thread(target=_beat, args=(claim.url, ended), daemon=True)
        beating.start()
        try:
            yield
        except GcbmError:
            with suppress(DataError):  # A file that has gone missing may be the next job's doing.
                self.check()
            raise
        finally:
            ended.set()
            beating.join()
            self._release(claim)

    def _take(self) -> FsPath:
        while True:
            self._outwait()
            claim, is_alone = self._folder / uuid.uuid4().hex, False
            try:
                claim.write(b"")
                names = self._folder.names()
                if claim.name not in names:
                    raise OutputError(
                        f"Can't keep other jobs out of {self._output}: its store doesn't list a file that "
                        "was just written. Choose another --out."
                    )
                if is_alone := len(names) == 1:
                    return claim
            finally:
                if not is_alone:
                    self._release(claim)
            time.sleep(_CHANCE.uniform(0, _POLL_SECONDS))

    def _outwait(self) -> None:
        """Return once no job has a claim, and raise as soon as one shows that it lives."""
        names = seen = self._folder.names()
        since = time.monotonic()
        if names:
            notice(f"{self._output} is in use. Waiting up to {_LAPSE_SECONDS:g} s to see if its job lives.")
        while names:
            if any(name.endswith(_BEAT) for name in names - seen):
                raise OutputTaken.by_running_job(self._output)
            if names - seen:
                seen, since = names, time.monotonic()
            time.sleep(_POLL_SECONDS)
            is_late = time.monotonic() - since >= _LAPSE_SECONDS  # Before the listing, which may be slow.
            names = self._folder.names()
            if is_late and names <= seen:
                for name in names:
                    (self._folder / name).remove()

    def _release(self, claim: FsPath) -> None:
        with suppress(GcbmError):  # It will lapse.
            for name in self._folder.names():
                if name.startswith(claim.name):
                    (self._folder / name).remove()


def _beat(claim_url: str, ended: threading.Event) -> None:
    for number in count():
        if ended.wait(_BEAT_SECONDS):
            return
        with suppress(GcbmError):  # The next may get through.
            claim = FsPath.of(claim_url)  # fsspec gives each thread its own connection, as FTP needs.
            if not claim.is_file():
                return
            (claim.parent / f"{claim.name}.{number}{_BEAT}").write(b"")
            (claim.parent / f"{claim.name}.{number - 1}{_BEAT}").remove()
