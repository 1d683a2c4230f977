"""`gcbm score`, and `gcbm drift`, which reads what it wrote."""

from typing import TYPE_CHECKING

import typer

from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.runtime import DriftOptions, ScoreOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import notice, say

if TYPE_CHECKING:
    from gcbm_serve.monitoring.comparison import Drift

_MOST_LINES = 10


def score(options: ScoreOptions) -> bool:
    """It writes one row for each image, in order. If the job stops, the same command resumes it.

    An image that can't be read gets a row with an error, and the exit code is then 1.
    """
    try:
        summary = call("score", options)
    except KeyboardInterrupt:
        notice("Interrupted. The same command resumes the job.")
        raise
    marked = (
        f", {summary.needs_review:,} marked for review"
        if summary.calibrated
        else ". The model is not calibrated, so it marks nothing for review: see gcbm calibrate"
    )
    print(
        f"{typer.format_filename(options.out)} has {summary.rows:,} rows: {summary.failed:,} failed{marked}. "
        f"This run scored {summary.scored:,} in {summary.seconds:,.1f} s."
    )
    if not summary.passed:
        allowed = options.max_error_rate
        notice(f"More rows failed than --max-error-rate {allowed:g} allows. The error column says why.")
    return bool(summary.passed)


def drift(options: DriftOptions, as_json: AsJson = False) -> bool:
    """It compares the novel share, the class mix and each concept's rate.

    If one has changed by more than chance explains, the exit code is 1.
    """
    found: Drift = call("drift", options)
    if as_json:
        print(found.model_dump_json(indent=1))
    else:
        _show(found)
    return found.passed


def _show(found: "Drift") -> None:
    drifted = [change for change in found.changes if change.drifted]
    verdict = f"{len(drifted)} of {len(found.changes)} rates drifted" if drifted else "No drift found"
    sizes = f"in {found.images:,} images, against a baseline of {found.baseline_images:,}"
    say(f"{verdict} {sizes}.", style="bold")
    for kind in ("novel", "concept", "class"):
        of_kind = [change for change in drifted if change.kind == kind]
        for change in of_kind[:_MOST_LINES]:
            say(f"  {change}")
        if rest := len(of_kind[_MOST_LINES:]):
            say(f"  and {rest} more, which --json lists")
    if not drifted:
        blind = f"A common class or concept could have moved by {100 * found.noticeable:.0f} points unseen."
        say(blind)
