"""The part of a model card that changes with the model. All else in it is its maker's to edit."""

import re
from collections.abc import Mapping

from gcbm_serve.bundle.manifest import ModelDescription

RESULTS = "Results on the test split"
_SECTION = re.compile(rf"^## {RESULTS}\n.*?(?=\n*^## |\n*\Z)", re.MULTILINE | re.DOTALL)


def with_results(card: str, model: ModelDescription, precision: str = "fp32") -> str:
    return _SECTION.sub(lambda _: f"## {RESULTS}\n\n{results(model, precision)}", card, count=1)


def results(model: ModelDescription, precision: str = "fp32") -> str:
    """Only figures that were measured on the model as it now decides."""
    metrics = {f"`{name}`": f"{value:.4f}" for name, value in model.metrics.items() if value is not None}
    parts = [markdown_table(("Metric", "Value"), metrics)] if metrics else []
    if metrics and precision != "fp32":
        parts.append(f"These are the figures of the fp32 model, and not of this {precision} one.")
    parts += [
        f"Labels are chosen so as to find {one.target_sensitivity:.1%} of {as_text(one.name)}."
        for one in model.calibration.rule
        if one.target_sensitivity
    ]
    if model.metrics.get("class_accuracy") is None:
        parts.append("Its accuracy has not been measured since it was changed. `gcbm evaluate` does that.")
    return "\n\n".join(parts)


def markdown_table(header: tuple[str, str], rows: Mapping[str, str]) -> str:
    return "\n".join(f"| {left} | {right} |" for left, right in [header, ("---", "---"), *rows.items()])


def as_text(name: str) -> str:
    """A name from the user's data, escaped so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(name.split()))
