"""A search's results in words: the table for the terminal, and the section for the model card."""

from gcbm_serve.bundle.tuning import Plan, Tuning
from training.measuring.intervals import UNSEEN_IMAGES

_MEASURES = {
    "labels": ("Accuracy", "Concept F1", "Accuracy, corrected", "10% wrong"),
    "agreement": ("Same class", "Concept values", "Same class, corrected", "10% wrong"),
}


def table(tuning: Tuning) -> str:
    """In Markdown, which reads well enough in a terminal. Slowest first."""
    header = ("Plan", "Speed", "Mean ms", "Worst ms", *_MEASURES[tuning.judged_on], "Verdict")
    rows = [header, *(_row(plan, tuning) for plan in sorted(tuning.tried, key=lambda plan: -plan.cost))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    against = "their labels" if tuning.judged_on == "labels" else "the original's answers"
    return "\n".join(lines) + (
        f"\n\nDifferences from the original in points, with 90% intervals, on {tuning.images:,} images "
        f"against {against}. A plan passes if no interval reaches below -{tuning.max_drop:g}, "
        f"or for concepts -{tuning.max_concept_drop:g}."
    )


def verdict(tuning: Tuning) -> str:
    if tuning.chosen == tuning.tried[0]:
        least = 100 * UNSEEN_IMAGES / tuning.images
        too_few = least > min(tuning.max_drop, tuning.max_concept_drop)
        return "No faster plan passed, so the graphs are those of the plain export." + (
            f" {tuning.images:,} images can't rule out a drop of less than {least:.2g} points."
            if too_few
            else ""
        )
    return f"Chose {tuning.chosen}: {1 / tuning.chosen.cost:.1f} times as fast as the plain export."


def card_section(tuning: Tuning) -> str:
    return (
        f"## Tuning\n\n{verdict(tuning)} Any test results above are the original's: `gcbm evaluate` measures "
        f"this bundle's own.\n\n{table(tuning)}\n"
    )


def _row(plan: Plan, tuning: Tuning) -> tuple[str, ...]:
    found = plan.differences
    return (
        str(plan),
        f"{1 / plan.cost:.2f}x",
        *(f"{cost * tuning.plain_ms:.3g}" for cost in (plan.cost, plan.slowest)),
        *(str(one or "") for one in (found.classes, found.concepts, found.corrected, found.fallible)),
        "chosen" if plan == tuning.chosen else "passes" if plan.passed else "falls short",
    )
