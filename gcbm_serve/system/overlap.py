"""Working ahead of a consumer, so that the stages of a pipeline overlap."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

In = TypeVar("In")
Out = TypeVar("Out")


def ahead(
    work: Callable[[In], Out], inputs: Iterable[In], threads: int, depth: int
) -> Generator[Out, None, None]:
    """`map`, on `threads` threads and up to `depth` inputs ahead. Closing it drops what has not begun."""
    pool, waiting = ThreadPoolExecutor(threads), deque[Future[Out]]()
    try:
        for one in inputs:
            waiting.append(pool.submit(work, one))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
