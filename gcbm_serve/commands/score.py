"""`gcbm score`"""

from typing import Annotated, Any

import typer

from gcbm_serve import api
from gcbm_serve.batch.options import Options
from gcbm_serve.commands.flags import with_flags
from gcbm_serve.system.terminal import notice

INTERRUPTED = 130


@with_flags(Options)
def score(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder or tag, or a packaged model's name.")],
    input: Annotated[
        str,
        typer.Argument(
            help="A folder, a glob in quotes, a table of paths or a tar shard, on disk or as an fsspec URL. "
            "Or the output of a job with --keep-state, which is scored again without its images."
        ),
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="FILE_OR_DIR", help="A .parquet, .csv or .jsonl file, or a folder of Parquet parts."
        ),
    ],
    **flags: Any,
) -> None:
    """Score many images: one row for each, in order. If the job stops, the same command resumes it.

    An image that can't be read gets a row with an error, and the exit code is then 1.
    """
    try:
        summary = api.score(bundle, input, out, **flags)
    except KeyboardInterrupt:
        notice("Interrupted. The same command resumes the job.")
        raise typer.Exit(INTERRUPTED) from None
    marked = (
        f", {summary.needs_review:,} marked for review"
        if summary.calibrated
        else ". The model is not calibrated, so it marks nothing for review: see gcbm calibrate"
    )
    print(
        f"{typer.format_filename(out)} has {summary.rows:,} rows: {summary.failed:,} failed{marked}. "
        f"This run scored {summary.scored:,} in {summary.seconds:,.1f} s."
    )
    if not summary.passed:
        allowed = flags.get("max_error_rate", Options.max_error_rate)
        notice(f"More rows failed than --max-error-rate {allowed:g} allows. The error column says why.")
        raise typer.Exit(1)
