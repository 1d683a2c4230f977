"""`gcbm feedback`"""

from rich.table import Table
from rich.text import Text

from gcbm_serve.errors import DataError, OutputError
from gcbm_serve.options.service import FeedbackOptions
from gcbm_serve.system.terminal import notice, say, stdout
from service.feedback.agreement import Agreement, agreements
from service.feedback.extraction import extract_table
from service.feedback.store import FeedbackStore
from service.feedback.table import check_table_name


def feedback(options: FeedbackOptions) -> bool:
    """The table holds what reviewers agree on, for gcbm train --add. It also says where they don't.

    The service may be running. The exit code is 1 if a corrected image had to be left out.
    """
    store, out, images, each_reviewer = options.store, options.out, options.images, options.each_reviewer
    check_table_name(out)
    if not store.is_file():
        raise DataError(f"There is no feedback store at {store}.")
    if images is not None and not images.is_dir():
        raise DataError(f"--images must be a folder, and {images} is not.")
    if out.exists() and (not options.force or out.samefile(store)):
        raise OutputError(f"{out} already exists. Choose another file, or replace a table with --force.")
    extracted = extract_table(FeedbackStore(store), out, images, each_reviewer)
    say(f"{out} {extracted.table.summary()}")
    if conflicts := extracted.conflicts:
        path, topics = next(iter(conflicts.items()))
        blank = "" if each_reviewer else " Those cells are blank until someone settles them in the console."
        say(
            f"Conflicts between reviewers: {sum(map(len, conflicts.values())):,}, "
            f"in {len(conflicts):,} of the images, such as on {topics[0]} in {path}.{blank}"
        )
    if measured := agreements(extracted.cases):
        stdout.print(_agreement_table(measured))
    if extracted.by_name:
        notice(
            f"Images that weren't stored go by the names that they were sent under: {extracted.by_name:,}. "
            "To find them by their hashes instead, give their folder with --images."
        )
    if extracted.lost:
        unplaced = "moved since their review or without a name of their own. Find them with --images"
        cause = f"not in {images}" if images else unplaced
        notice(f"Images left out: {extracted.lost:,}. They are not in the store, and {cause}.")
    return not extracted.lost


def _agreement_table(measured: list[Agreement]) -> Table:
    table = Table("Topic", "Images read twice", "Agreement", "Kappa", box=None, pad_edge=False)
    for topic, images, observed, kappa in measured:
        table.add_row(Text(topic), f"{images:,}", f"{observed:.0%}", "" if kappa is None else f"{kappa:.2f}")
    return table
