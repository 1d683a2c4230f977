"""Three plain sentences about a model: how good it is, how sure that is, and what to fix first."""

import numpy as np

from gcbm_serve.bundle.results import Results
from gcbm_serve.records.calibration import Calibration
from training.data.records.findings import some

_WEAK = 0.1  # A class's sensitivity lies this far below the mean of the others.
_WIDE = 0.1  # An interval.


def verdict(results: Results, calibration: Calibration, kind: str = "test") -> tuple[str, str, str]:
    """`kind` says what the images are."""
    accuracy, balanced = (results.figures[name] for name in ("class_accuracy", "balanced_accuracy"))
    groups = f" in {results.groups:,} groups" * (results.groups < results.images)
    good = (
        f"It is right on {accuracy.value:.1%} of {results.images:,} {kind} images{groups}, and on "
        f"{balanced.value:.1%} if each class counts alike{_against_target(results, calibration)}."
    )
    sure = (
        "On more images like these, its accuracy would very likely lie between "
        f"{accuracy.low:.1%} and {accuracy.high:.1%}."
    )
    has_target = any(leaning.target_sensitivity for leaning in calibration.rule)
    more = "cross-validate with gcbm evaluate --folds 5, or " * (kind == "test")
    too_few = f"First, {more}label more images: these are too few to say how good it is."
    first = (
        (not has_target and _weak_class(results))  # A target weakens others by design.
        or _weak_concepts(results)
        or (accuracy.high - accuracy.low > _WIDE and too_few)
        or "No class or concept stands out as weak."
    )
    return good, sure, first


def _against_target(results: Results, calibration: Calibration) -> str:
    if "coverage" not in results.figures:
        return ""
    target = f"{100 * calibration.threshold.target_accuracy:g}%"
    if "unmarked_accuracy" not in results.figures:
        return f"; no answer is sure enough for the target of {target}, so all need review"
    return (
        f"; {results.figures['coverage'].value:.1%} of its answers need no review, and "
        f"{results.figures['unmarked_accuracy'].value:.1%} of those are right, against a target of {target}"
    )


def _weak_class(results: Results) -> str | None:
    """The class that is most surely weak, so that one miss among three images hides no larger fault."""
    found = {name: figures["sensitivity"] for name, figures in results.classes.items()}
    name, *others = sorted(found, key=lambda name: found[name].high)
    worst = found[name]
    if not others or worst.value > np.mean([found[other].value for other in others]) - _WEAK:
        return None
    return (
        f"First, look at {name}: it misses {round(worst.images * (1 - worst.value)):,} of its "
        f"{worst.images:,} images, so add more of them, or set a target for it with gcbm calibrate "
        "--sensitivity."
    )


def _weak_concepts(results: Results) -> str | None:
    if not results.weak_concepts:
        return None
    return (
        "First, look at the concepts that it reads little better than chance, "
        f"{some(results.weak_concepts, 3)}: check their labels, or show them larger with --roi or "
        "--image-size."
    )
