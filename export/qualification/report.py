"""What a qualification found, as JSON and as a table."""

from typing import Literal

from rich.text import Text

from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.commands.display import show_table
from gcbm_serve.records.record import Record
from gcbm_serve.system.terminal import say


class Timing(Record):
    """From pixels in host memory to answers in host memory."""

    p50_ms: float
    p99_ms: float
    rounds: int
    """How many single images the two were taken from."""
    batch_size: int
    images_per_second: float
    files_per_second: float | None = None
    """On a GPU: from small JPEG files to predictions, through `predict_batch`."""


class Result(Record):
    """How one step went. Whoever runs the step fills in its name and time."""

    step: str = ""
    status: Literal["passed", "failed", "skipped"] = "passed"
    """A step is skipped if what it needs is absent."""
    on_gpu: bool = False
    seconds: float = 0
    detail: str = ""
    fidelity: Fidelity | None = None
    timing: Timing | None = None
    traceback: str | None = None


class Report(Record):
    passed: bool
    """False until the last step has ended."""
    finished: bool
    seconds: float
    platform: str
    versions: dict[str, str]
    steps: tuple[Result, ...]


def show_report(report: Report) -> None:
    columns = ("Step", "Result", "On", "Drift", "p50 ms", "p99 ms", "Images/s", "Files/s")
    show_table(columns, map(_cells, report.steps))
    say()
    for result in report.steps:  # Not in the table: a command that is wrapped can't be pasted.
        if result.detail:
            style = "bold red" if result.status == "failed" else "dim"
            say(Text.assemble((f"{result.step}: ", style), result.detail))
    failed = sum(result.status == "failed" for result in report.steps)
    verdict = f"{failed} of {len(report.steps)} steps failed" if failed else "Passed"
    caveat = "" if any(result.on_gpu for result in report.steps) else " Nothing ran on a GPU."
    say(f"\n{verdict}, in {report.seconds:.0f} s.{caveat}", "bold")


def _cells(result: Result) -> list[str]:
    timing, fidelity = result.timing, result.fidelity
    place = "" if result.status != "passed" else "GPU" if result.on_gpu else "CPU"
    cells = [result.step, result.status, place, f"{fidelity.concept_drift:.0e}" if fidelity else ""]
    if timing:
        cells += [f"{timing.p50_ms:.2f}", f"{timing.p99_ms:.2f}", f"{timing.images_per_second:,.0f}"]
        cells += [f"{timing.files_per_second:,.0f}"] if timing.files_per_second else []
    return cells
