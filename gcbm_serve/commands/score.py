"""`gcbm score`"""

from typing import Annotated

import typer

from gcbm_serve.backends import BACKENDS
from gcbm_serve.inference.explainer import TOP_CLASSES
from gcbm_serve.system.terminal import notice

INTERRUPTED = 130


def score(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a packaged model's name.")],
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
    overrides: Annotated[
        str | None, typer.Option(metavar="TABLE", help="Corrections: a path column, and concept columns.")
    ] = None,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="The folder that a table's paths start from.")
    ] = None,
    image_column: Annotated[
        str | None, typer.Option(help="The column of a table that holds the paths.")
    ] = None,
    top_k: Annotated[int, typer.Option(min=1, help="List this many classes.")] = TOP_CLASSES,
    keep_state: Annotated[
        bool, typer.Option("--keep-state", help="Keep each image's state, for corrections and for review.")
    ] = False,
    incremental: Annotated[
        bool,
        typer.Option("--incremental", help="Update the output: score only what is new, changed or failed."),
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file or job.")] = False,
    max_error_rate: Annotated[
        float, typer.Option(min=0, max=1, help="Exit with 1 if more than this share of the rows failed.")
    ] = 0.0,
    backend: Annotated[str, typer.Option(help=f"auto, or one of: {', '.join(BACKENDS)}.")] = "auto",
    threads: Annotated[
        int | None, typer.Option(min=1, help="The cores to use: all by default. On Ray, those of each actor.")
    ] = None,
    readers: Annotated[
        int | None, typer.Option(min=1, help="The files to read at once. Raise it for a slow disk or store.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on a Ray cluster: auto, HOST:PORT or local.")
    ] = None,
    actors: Annotated[
        int | None, typer.Option(min=1, help="Ray actors: by default one for each GPU, or else each core.")
    ] = None,
) -> None:
    """Score many images: one row for each, in order. If the job stops, the same command resumes it.

    An image that can't be read gets a row with an error, and the exit code is then 1.
    """
    from gcbm_serve.batch import job

    try:
        summary = job.score(
            bundle,
            input,
            out,
            overrides=overrides,
            images=images,
            image_column=image_column,
            top_k=top_k,
            keep_state=keep_state,
            incremental=incremental,
            force=force,
            max_error_rate=max_error_rate,
            backend=backend,
            threads=threads,
            readers=readers,
            ray=ray,
            actors=actors,
        )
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
        notice(
            f"More rows failed than --max-error-rate {max_error_rate:g} allows. The error column says why."
        )
        raise typer.Exit(1)
