"""`gcbm drift`"""

from typing import TYPE_CHECKING, Annotated

import typer

from gcbm_serve.commands.flags import from_record
from gcbm_serve.options.runtime import DriftOptions
from gcbm_serve.system.terminal import say

if TYPE_CHECKING:
    from gcbm_serve.monitoring.comparison import Drift

_MOST_LINES = 10


@from_record(DriftOptions)
def drift(
    options: DriftOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print every rate, as JSON.")] = False,
) -> None:
    from gcbm_serve.monitoring.drift import find_drift

    found = find_drift(options)
    if as_json:
        print(found.model_dump_json(indent=1))
    else:
        _show(found)
    if not found.passed:
        raise typer.Exit(1)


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
