"""`gcbm review`"""

from itertools import chain

from gcbm_serve.options.service import ReviewOptions
from gcbm_serve.system.terminal import notice, say
from service.http.listening import LOOPBACK, announce, listen, serve_until_stopped


def review(options: ReviewOptions) -> None:
    """It shows the worst first, until Ctrl-C.

    Each decision is saved as it is made, and the same command goes on where you stopped. The corrections
    table is one that gcbm score --overrides and gcbm train --add take.
    """
    from gcbm_serve.batch.store.results import open_job
    from service.review.app import review_app
    from service.review.queue import Queue
    from service.review.session import ReviewSession
    from service.review.suspects import list_in, scored
    from service.review.tracker import Viewer

    scores, reviewer, blind = options.scores, options.reviewer, options.blind
    bundle, table = options.bundle, options.out
    if suspects := list_in(scores):
        if (made := scored(suspects, bundle)) is None:
            say(f"No label in {suspects} is in doubt.")
            return
        scores, bundle, table = str(made), None, table or suspects.with_suffix(".corrections.csv")
    job = open_job(scores, options.images)
    if job.completion.failed:
        notice(f"Rows left out, as they have an error and no answer: {job.completion.failed:,}.")
    queue = Queue(job, options.all)
    if len(queue) == 0:
        hint = "" if options.all else " --all shows every row, the least certain first."
        cause = (
            f"No row of {scores} needs review."
            if queue.calibrated
            else f"The model that scored {scores} was not calibrated, so it could mark no row for review. "
            "Run gcbm calibrate, and score again."
        )
        say(cause + hint)
        return
    with listen(LOOPBACK, options.port, "--port") as listener:
        session = ReviewSession(job, queue, bundle, table)
        done = session.tracker.progress(Viewer(reviewer=reviewer or None, blind=blind), 0).reviewed
        hint = f"{done:,} of {len(queue):,} rows are done. Ctrl-C stops, and loses nothing."
        announce("Reviewing", listener, hint, options.browser)
        serve_until_stopped(review_app(session, reviewer or "", blind), listener)
    session.write_table()
    say(f"{session.table} {session.tracker.file.table.summary()}")
    if conflicts := session.tracker.progress(Viewer(), 0).conflicts:
        notice(f"Rows on which reviewers disagree: {conflicts:,}. Those cells are blank until settled.")
    if not all(map(session.locator.is_file, chain(*session.tracker.locations.values()))):
        store = session.store.file
        notice(f"Training needs the images as files. For that: gcbm feedback {store} --out TABLE.csv")
