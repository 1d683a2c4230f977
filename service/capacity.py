"""Admission: a worker takes on a bounded amount of work, and turns the rest away at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from service.refusals import Busy


class Capacity:
    """A count of places. Only the event loop uses it, so it needs no lock."""

    def __init__(self, places: int, unit: str) -> None:
        self._places, self._unit = places, unit
        self._taken = 0

    @contextmanager
    def reserve(self, count: int) -> Iterator[None]:
        if self._taken + count > self._places:
            raise Busy(f"The queue is full: it holds {self._places} {self._unit}. Try again shortly.")
        self._taken += count
        try:
            yield
        finally:
            self._taken -= count
