"""`gcbm feedback`"""

from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.errors import DataError, OutputError
from gcbm_serve.system.terminal import notice, stdout
from service.feedback.extraction import extract_table
from service.feedback.store import FeedbackStore
from service.feedback.table import check_table_name, summary


def feedback(
    store: Annotated[Path, typer.Argument(help="The SQLite file that GCBM_FEEDBACK named.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write. Stored images go in a folder beside it.")],
    images: Annotated[
        Path | None,
        typer.Option(help="A folder in which to find, by their hashes, images that weren't stored."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing table.")] = False,
) -> None:
    """Write each image's latest correction as a table for `gcbm train --add`.

    The service may be running. The exit code is 1 if a corrected image had to be left out.
    """
    check_table_name(out)
    if not store.is_file():
        raise DataError(f"There is no feedback store at {store}.")
    if images is not None and not images.is_dir():
        raise DataError(f"--images must be a folder, and {images} is not.")
    if out.exists() and (not force or out.samefile(store)):
        raise OutputError(f"{out} already exists. Choose another file, or replace a table with --force.")
    extracted = extract_table(FeedbackStore(store), out, images)
    stdout.print(summary(out, extracted.rows.values()), soft_wrap=True)
    if extracted.by_name:
        notice(
            f"Images that weren't stored go by the names that they were sent under: {extracted.by_name:,}. "
            "To find them by their hashes instead, give their folder with --images."
        )
    if extracted.lost:
        unplaced = "moved since their review or without a name of their own. Find them with --images"
        cause = f"not in {images}" if images else unplaced
        notice(f"Images left out: {extracted.lost:,}. They are not in the store, and {cause}.")
        raise typer.Exit(1)
