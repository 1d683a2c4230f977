"""`gcbm score`"""

import typer

from gcbm_serve.commands.flags import from_record
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import notice

INTERRUPTED = 130


@from_record(ScoreOptions)
def score(options: ScoreOptions) -> None:
    try:
        summary = call("score", options)
    except KeyboardInterrupt:
        notice("Interrupted. The same command resumes the job.")
        raise typer.Exit(INTERRUPTED) from None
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
        raise typer.Exit(1)
