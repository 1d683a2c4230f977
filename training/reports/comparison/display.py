"""A comparison as text for a terminal."""

from gcbm_serve.commands.display import show_table
from gcbm_serve.monitoring.gate import Change
from gcbm_serve.system.terminal import say
from training.data.records.findings import count, some
from training.reports.comparison.result import ChangedAnswer, Comparison, Part

_ROWS = 10
_COLUMNS = ("Old", "New", "Points (95% interval)")


def show_comparison(comparison: Comparison) -> None:
    old, new = comparison.old, comparison.new
    say(f"From {old.name} to {new.name}, on {count(comparison.images, 'test image')}", "bold")
    rows: list[tuple[str, ...]] = [(name, *_cells(change)) for name, change in comparison.metrics.items()]
    for name in ("coverage", "unmarked_accuracy"):
        if (shares := [getattr(side, name) for side in (old, new)]) != [None, None]:
            rows.append((name, *("n/a" if share is None else f"{share:.2%}" for share in shares), ""))
    show_table(("Metric", *_COLUMNS), rows)
    _show_regressions("Class", "accuracy", comparison.classes)
    _show_regressions("Concept", "macro F1", comparison.concepts)
    _show_changed_answers(comparison.flipped)
    changes = {kind: names for kind, names in comparison.schema_changes if names}
    say(f"Schema changes:{'' if changes else ' none'}", "bold")
    for kind, names in changes.items():
        say(f"  {kind.replace('_', ' ').capitalize()}: {some(names, _ROWS)}")
    classes = {part.name: part.change for part in comparison.classes}
    for name in comparison.collapsed:
        change = classes[name]
        say(f"{name} has collapsed: its sensitivity fell from {change.old:.1%} to {change.new:.1%}.", "bold")
    for name, least in comparison.missed_sensitivities.items():
        say(f"The sensitivity of {name} is {classes[name].new:.1%}, below the {least:.1%} asked for.", "bold")
    fell = " and ".join(comparison.failures) or "no metric"
    missed = ", and a sensitivity was missed" if comparison.missed_sensitivities else ""
    if comparison.removed:
        missed += f", and it has lost {some(comparison.removed, 3)} (--allow-removed accepts that)"
    outcome = "Passed" if comparison.passed else "Failed"
    say(f"{outcome}: {fell} fell by more than {comparison.max_drop:g} points{missed}.", "bold")


def _show_regressions(kind: str, metric: str, parts: list[Part]) -> None:
    worse = [part for part in parts if part.change.difference < 0]
    if parts:
        say(f"{kind} regressions, by {metric}: {len(worse):,} of {len(parts):,}{_cut(len(worse))}", "bold")
    if worse:
        rows = ((part.name, f"{part.images:,}", *_cells(part.change)) for part in worse[:_ROWS])
        show_table((kind, "Images", *_COLUMNS), rows)


def _show_changed_answers(changed: list[ChangedAnswer]) -> None:
    broken = sum(one.old == one.true for one in changed)
    mended = sum(one.new == one.true for one in changed)
    counts = f"{len(changed):,}, {broken:,} to wrong and {mended:,} to right"
    say(f"Flipped images: {counts}{_cut(len(changed))}", "bold")
    if changed:
        rows = ((one.path, one.true, one.old, one.new) for one in changed[:_ROWS])
        show_table(("Image", "True", "Old", "New"), rows)


def _cells(change: Change) -> tuple[str, str, str]:
    return f"{change.old:.2%}", f"{change.new:.2%}", str(change)


def _cut(rows: int) -> str:
    return f" (the first {_ROWS}; --json lists all)" if rows > _ROWS else ""
