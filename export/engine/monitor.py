"""Progress bars for a build, which can take minutes, and a way to stop it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from gcbm_serve.system.terminal import notice, stderr


@contextmanager
def monitored(trt: Any) -> Iterator[Any]:
    """Yield a monitor for the builder. An exception can't pass through it, so Ctrl-C asks it to stop."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(24), MofNCompleteColumn()
    bars = Progress(
        *columns, TimeElapsedColumn(), console=stderr, transient=True, disable=not stderr.is_terminal
    )
    phases: dict[str, TaskID] = {}
    interrupted = threading.Event()

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            phases[phase] = bars.add_task(phase, total=steps)
            if bars.disable and not parent:
                notice(phase)

        def step_complete(self, phase: str, step: int) -> bool:
            if phase in phases:
                bars.update(phases[phase], completed=step + 1)
            return not interrupted.is_set()

        def phase_finish(self, phase: str) -> None:
            if phase in phases:
                bars.remove_task(phases.pop(phase))

    with bars, ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            usual = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield Monitor()
    if interrupted.is_set():
        raise KeyboardInterrupt
