"""A client's image as a decoder reads it: where it lies, and only for as long as its request may take."""

import io
import math
import mmap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from gcbm_serve.errors import GcbmError
from service.intake.settings import variable


class OutOfTime(GcbmError):
    code = "out_of_time"

    def __init__(self, limit: float) -> None:
        super().__init__(
            f"The work on this request's images takes over {limit:g} s ({variable('work_seconds')}). "
            "Send fewer at once, or smaller ones."
        )


class Clock:
    """The images of one request share one. It runs while any is worked on, and not while they wait."""

    def __init__(self, seconds: float = 0) -> None:
        self._seconds, self._running, self._since, self._lock = seconds, 0, 0.0, threading.Lock()

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._seconds + (time.monotonic() - self._since if self._running else 0)

    @contextmanager
    def running(self, limit: float) -> Iterator[None]:
        if self.seconds > limit:
            raise OutOfTime(limit)
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._seconds += now - self._since if self._running else 0
            self._running, self._since = self._running + change, now


class Upload(io.RawIOBase):
    """Decoders read each marker, chunk or element by itself, so a file of millions can be stopped here."""

    def __init__(self, content: IO[bytes] | bytes | memoryview, clock: Clock | None = None) -> None:
        self.clock, self._content, self._at = clock or Clock(), content, 0
        self.size = len(content) if isinstance(content, bytes | memoryview) else content.seek(0, io.SEEK_END)
        self.allow()

    @classmethod
    def of(cls, content: "IO[bytes] | bytes | memoryview | Upload") -> "Upload":
        return content if isinstance(content, Upload) else cls(content)

    def allow(self, reads: float = math.inf, seconds: float = math.inf) -> None:
        """Past either, each read fails. A decoder may hide that, so `is_spent` must be asked afterwards."""
        self.reads, self.is_spent = 0, False
        self._most_reads, self._deadline = reads, time.monotonic() + seconds

    def read(self, size: int = -1, /) -> bytes:
        self.reads += 1
        if self.reads > self._most_reads or time.monotonic() > self._deadline:
            self.is_spent = True
            raise ValueError("it is past a limit")
        left = max(0, self.size - self._at)
        size, content = left if size < 0 else min(size, left), self._content
        start, self._at = self._at, self._at + size
        if not isinstance(content, bytes | memoryview):
            content.seek(min(start, self.size))
            return content.read(size)
        data = bytes(content[start : self._at])
        if size > mmap.PAGESIZE and isinstance(body := getattr(content, "obj", None), mmap.mmap):
            body.madvise(mmap.MADV_DONTNEED)  # Or all that was read of a body on disk would stay in memory.
        return data

    def readinto(self, buffer: Any, /) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = max(0, offset + (0, self._at, self.size)[whence])
        return self._at

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
