"""A search's results in words: the table for the terminal, and the section for the model card."""

from export.tuning.search import LEAST_NOVEL_KEPT, keeps_novelty
from gcbm_serve.bundle.tuning import Plan, Tuning
from gcbm_serve.monitoring.gate import least_drop

_MEASURES = {
    "labels": ("Accuracy", "Concept F1", "Accuracy, corrected", "10% wrong"),
    "agreement": ("Same class", "Concept values", "Same class, corrected", "10% wrong"),
}


def table(tuning: Tuning) -> str:
    """In Markdown, which reads well enough in a terminal. Slowest first."""
    header = ("Plan", "Speed", "Mean ms", "Worst ms", *_MEASURES[tuning.judged_on], "Outcome")
    rows = [header, *(_row(plan, tuning) for plan in sorted(tuning.tried, key=lambda plan: -plan.cost))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    against = "their labels" if tuning.judged_on == "labels" else "the original's answers"
    return "\n".join(lines) + (
        f"\n\nDifferences from the original in points, with 90% intervals, on {tuning.images:,} images "
        f"against {against}. A plan passes if no interval reaches below -{tuning.max_drop:g}, "
        f"or for concepts -{tuning.max_concept_drop:g}.{_of_students(tuning)}"
    )


def _of_students(tuning: Tuning) -> str:
    plan = next((plan for plan in (tuning.chosen, *tuning.tried) if plan.first.student), None)
    if plan is None:
        return ""
    judged = f" The student is judged on the {plan.images:,} images that it never saw."
    if plan.novel_kept is None:
        return judged
    return (
        f"{judged} Of the strange frames that the original marks as novel, it marks {plan.novel_kept:.0%}, "
        f"and must mark {LEAST_NOVEL_KEPT:.0%}."
    )


def too_slow(tuning: Tuning) -> str:
    fastest = min((plan for plan in tuning.tried if plan.passed), key=lambda plan: plan.slowest)
    return (
        f"No plan that answers well enough stays within {tuning.max_latency:g} ms. The nearest is {fastest}, "
        f"at {tuning.milliseconds(fastest.slowest):.3g} ms, of which {tuning.decoding_ms:.2g} go on reading "
        "the image. Raise --max-latency, --max-drop or --minutes."
    )


def conclusion(tuning: Tuning) -> str:
    if tuning.chosen == tuning.tried[0]:
        said = "No faster plan passed, so the graphs are those of the plain export."
        if (least := least_drop(tuning.images)) > min(tuning.max_drop, tuning.max_concept_drop):
            said += f" {tuning.images:,} images can't rule out a drop of less than {least:.2g} points."
        return said
    chosen, found = tuning.chosen, tuning.chosen.differences
    said = f"Chose {chosen}: {1 / chosen.cost:.1f} times as fast as the plain export."
    if tuning.judged_on != "labels":
        said += (
            f" It gives the original's class on {100 + found.classes.points:.4g}% of {chosen.images:,} "
            f"images. That shows a loss of accuracy of at most {-found.classes.low:.2g} points."
        )
    if fresh := chosen.confirmation:
        said += (
            f" On {tuning.fresh_images:,} fresh images, which the search never had, "
            f'"{_MEASURES[tuning.judged_on][0]}" changes by {fresh.classes}.'
        )
    return said


def card_section(tuning: Tuning) -> dict[str, str | None]:
    caveat = "The images of this table chose the plan, so they flatter it."
    return {"Tuning": "\n\n".join([conclusion(tuning), caveat, table(tuning)])}


def _row(plan: Plan, tuning: Tuning) -> tuple[str, ...]:
    found = plan.differences
    return (
        str(plan),
        f"{1 / plan.cost:.2f}x",
        *(f"{tuning.milliseconds(cost):.3g}" for cost in (plan.cost, plan.slowest)),
        *(str(one or "") for one in (found.classes, found.concepts, found.corrected, found.fallible)),
        _outcome(plan, tuning),
    )


def _outcome(plan: Plan, tuning: Tuning) -> str:
    if plan == tuning.chosen:
        return "chosen"
    if plan.passed:
        return "passes" if tuning.is_in_time(plan.slowest) else "too slow"
    if plan.confirmation:
        return "falls short on fresh images"
    return "falls short" if keeps_novelty(plan.novel_kept) else f"marks only {plan.novel_kept:.0%} as novel"
