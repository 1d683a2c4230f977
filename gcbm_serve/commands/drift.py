"""`gcbm drift`"""

from typing import TYPE_CHECKING, Annotated

import typer

from gcbm_serve.system.terminal import say

if TYPE_CHECKING:
    from gcbm_serve.monitoring.comparison import Drift

_MOST_LINES = 10


def drift(
    bundle: Annotated[str, typer.Argument(help="A bundle's or run's folder, or a packaged model's name.")],
    scores: Annotated[
        str, typer.Argument(help="A job's output, a table of its rows, or a saved copy of /metrics.")
    ],
    since: Annotated[
        str | None, typer.Option(help="An earlier copy of /metrics, at which the period begins.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Other scores to compare with, in place of the training data.")
    ] = None,
    false_alarms: Annotated[
        float, typer.Option(help="The greatest chance of an alarm where nothing has changed.")
    ] = 0.05,
    max_change: Annotated[float, typer.Option(help="The points by which a rate may always change.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print every rate, as JSON.")] = False,
) -> None:
    """Compare the novel share, the class mix and each concept's rate with those of the training data.

    If one has changed by more than chance explains, the exit code is 1.
    """
    from gcbm_serve.monitoring.drift import find_drift

    found = find_drift(bundle, scores, since, baseline, false_alarms, max_change)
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
