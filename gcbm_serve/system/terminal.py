"""Notices and progress bars. They go to stderr, so that stdout holds results alone."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    Task,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from gcbm_serve.errors import GcbmError

# Markup is off: a class or file name such as "[red]" must be printed as it is.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

Item = TypeVar("Item")

_LOG_INTERVAL_S = 15
_clocks: list[Callable[[str], None]] = []
_wordings: list[Callable[[str], str]] = [str]


def say(message: str | Text = "", style: str | None = None) -> None:
    """A line of a result. It is never wrapped, so that a path or a command in it can be copied."""
    stdout.print(message, style=style, soft_wrap=True)


def notice(message: str) -> None:
    stderr.print(_wordings[-1](message), soft_wrap=True)


@contextmanager
def worded(wording: Callable[[str], str]) -> Iterator[None]:
    """Pass each notice of the block, and the error that ends it, through `wording`."""
    _wordings.append(wording)
    try:
        yield
    except GcbmError as error:
        error.args = (wording(str(error)),)
        raise
    finally:
        _wordings.pop()


class _RateColumn(ProgressColumn):
    def render(self, task: Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:,.1f}/s" if speed else "")


@contextmanager
def progress(description: str, total: int | None, completed: int = 0) -> Iterator[Callable[[int], None]]:
    """Show a bar with rate and time left, and yield the function that advances it.

    Where stderr is a file or a pipe, the bar is printed as a line now and then.
    """
    if _clocks:
        yield lambda steps: _clocks[-1](description)
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        _RateColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=stderr, redirect_stdout=False, refresh_per_second=4) as bar:
        task = bar.add_task(description, total=total, completed=completed)
        logged = bar.get_time()

        def advance(steps: int) -> None:
            nonlocal logged
            bar.advance(task, steps)
            if not stderr.is_terminal and bar.get_time() - logged > _LOG_INTERVAL_S:
                logged = bar.get_time()
                stderr.print(bar.get_renderable())

        yield advance


@contextmanager
def clock(began: float, seconds: float) -> Iterator[None]:
    """One bar for the time that has gone since `began`. It stands in for the block's own bars."""
    columns = (
        BarColumn(bar_width=24),
        TextColumn("{task.fields[gone]}"),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=stderr, redirect_stdout=False, transient=True, refresh_per_second=4
    ) as bar:
        task, logged = bar.add_task("", total=seconds, gone=""), time.monotonic()

        def tick(description: str) -> None:
            nonlocal logged
            gone = time.monotonic() - began
            shown = f"{gone / 60:.1f} of {seconds / 60:g} minutes"
            bar.update(task, completed=min(gone, seconds), description=description, gone=shown)
            if not stderr.is_terminal and time.monotonic() - logged > 4 * _LOG_INTERVAL_S:
                logged = time.monotonic()
                stderr.print(bar.get_renderable())

        _clocks.append(tick)
        try:
            yield
        finally:
            _clocks.pop()


def tracked(description: str, items: Collection[Item]) -> Iterator[Item]:
    """Each of `items`, under a progress bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
