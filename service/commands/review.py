"""`gcbm review`"""

import getpass
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.system.terminal import notice, stdout
from service.http.listening import LOOPBACK, listen, open_browser, serve_until_stopped


def review(
    scores: Annotated[str, typer.Argument(help="The --out of a finished gcbm score.")],
    everything: Annotated[
        bool, typer.Option("--all", help="Review every row, not only those marked needs_review.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="The corrections table. [default: NAME.corrections.csv beside SCORES]")
    ] = None,
    bundle: Annotated[str | None, typer.Option(help="The job's bundle, if it has moved.")] = None,
    images: Annotated[
        str | None, typer.Option(help="The folder of the job's images, if it has moved.")
    ] = None,
    reviewer: Annotated[
        str | None, typer.Option(help="Kept with each decision. [default: your login]")
    ] = None,
    blind: Annotated[
        bool, typer.Option("--blind", help="Hide other reviewers' decisions, for a second reading.")
    ] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")] = 3001,
    browser: Annotated[
        bool, typer.Option(help="Open the console, if this is a terminal on a desktop.")
    ] = True,
) -> None:
    """Check a batch job's doubtful rows in the console, worst first, until Ctrl-C.

    Each decision is saved as it is made, and the same command goes on where you stopped. The corrections
    table is one that gcbm score --overrides and gcbm train --add take.
    """
    from gcbm_serve.batch.store.results import open_job
    from service.review.app import review_app
    from service.review.queue import Queue
    from service.review.session import ReviewSession
    from service.review.tracker import Viewer

    job = open_job(scores, images)
    if job.completion.failed:
        notice(f"Rows left out, as they have an error and no answer: {job.completion.failed:,}.")
    queue = Queue(job, everything)
    if len(queue) == 0:
        hint = "" if everything else " --all shows every row, the least certain first."
        verdict = (
            f"No row of {scores} needs review."
            if queue.calibrated
            else f"The model that scored {scores} was not calibrated, so it could mark no row for review. "
            "Run gcbm calibrate, and score again."
        )
        stdout.print(verdict + hint, soft_wrap=True)
        return
    with listen(LOOPBACK, port, "--port") as listener:
        session = ReviewSession(job, queue, bundle, out)
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/ui"
        stdout.print(f"Reviewing at {url}", soft_wrap=True)
        name = _login() if reviewer is None else reviewer
        done = session.tracker.progress(Viewer(reviewer=name or None, blind=blind), 0).reviewed
        notice(f"{done:,} of {len(queue):,} rows are done. Ctrl-C stops, and loses nothing.")
        if browser:
            open_browser(url)
        serve_until_stopped(review_app(session, name, reviewer is not None, blind), listener)
    session.write_table()
    stdout.print(f"{session.table} {session.tracker.table.summary()}", soft_wrap=True)
    if conflicts := session.tracker.progress(Viewer(), 0).conflicts:
        notice(f"Rows on which reviewers disagree: {conflicts:,}. Those cells are blank until settled.")
    if not all(map(session.locator.is_file, session.tracker.table.paths())):
        store = session.store.file
        notice(f"Training needs the images as files. For that: gcbm feedback {store} --out TABLE.csv")


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return getpass.getuser()
    return ""
