"""The charts of the report."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE

from gcbm_serve.model.contract import Floats
from gcbm_serve.model.overrides import LEAVE_ALONE
from training.measuring.interventions import Curve
from training.measuring.subject import Subject
from training.models.vip import Vip

_POINTS = 600  # t-SNE is slow, and more points would only cover each other.
_POLICY_COLOURS = {"random": "C7", "ucp": "C0", "expected-change": "C2", "lazy": "C1"}


def draw_curves(curves: Sequence[Curve]) -> Figure:
    units = list(dict.fromkeys(curve.unit for curve in curves))
    figure = Figure(figsize=(5 * len(units), 3.6), layout="constrained")
    for axes, unit in zip(figure.subplots(1, len(units), squeeze=False, sharey=True)[0], units, strict=True):
        for curve in curves:
            if curve.unit == unit:
                label, style = (f"{curve.policy} (oracle)", ":") if curve.oracle else (curve.policy, "o-")
                axes.plot(
                    curve.corrected,
                    curve.class_accuracy,
                    style,
                    label=label,
                    color=_POLICY_COLOURS[curve.policy],
                )
        axes.set(xlabel=f"{unit.capitalize()}s corrected", ylabel="Class accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend()
    return figure


def draw_calibration(bins: Sequence[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.05), ylim=(-0.05, 1.12))
    axes.plot([0, 1], [0, 1], ":", color="C7")
    axes.plot([b["confidence"] for b in bins], [b["accuracy"] for b in bins], "o-")
    for b in bins:
        point = (b["confidence"], b["accuracy"])
        axes.annotate(
            f"{b['images']:,}", point, xytext=(0, 6), textcoords="offset points", ha="center", size=8
        )
    return figure


def draw_concept_space(subject: Subject) -> Figure:
    """Each image's concepts by class and, for ViP, the projected embeddings around their anchors."""
    rng, dataset = np.random.default_rng(0), subject.dataset
    rows = rng.permutation(len(dataset))[:_POINTS]
    outputs = subject.head(subject.states[rows], np.full_like(dataset.concepts[rows], LEAVE_ALONE))
    vip = subject.run.model.layer if subject.run and isinstance(subject.run.model.layer, Vip) else None
    figure = Figure(figsize=(11 if vip else 7, 4.6), layout="constrained")
    axes = figure.add_subplot(
        1, 2 if vip else 1, 1, xticks=[], yticks=[], title="Images, coloured by true class"
    )
    points, labels = _tsne(outputs.concept_probs), dataset.labels[rows]
    for label in np.unique(labels):
        axes.scatter(
            points[labels == label, 0], points[labels == label, 1], s=9, label=f" {dataset.classes[label]}"
        )
    if len(dataset.classes) <= 10:  # More classes than that share colours.
        axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    if vip:
        reading = vip.read(torch.from_numpy(subject.states[rows]))
        chosen = rng.permutation(reading.logits.numel())[:_POINTS]
        present = (outputs.concept_probs.ravel()[chosen] >= 0.5).astype(int)
        vectors = [reading.embeddings.flatten(0, 1)[chosen], vip.anchors.negative, vip.anchors.positive]
        points = _tsne(torch.cat(vectors).numpy())
        axes = figure.add_subplot(1, 2, 2, xticks=[], yticks=[], title="Projected concepts and the anchors")
        for value, (name, colour) in enumerate((("absent", "C7"), ("present", "C0"))):
            cloud, anchor = points[:-2][present == value], points[value - 2]
            axes.scatter(cloud[:, 0], cloud[:, 1], s=9, color=colour, label=f"predicted {name}")
            axes.scatter(
                anchor[0], anchor[1], s=260, marker="*", color=colour, edgecolor="k", label=f"{name} anchor"
            )
        axes.legend(fontsize=8)
    return figure


def _tsne(vectors: Floats) -> Floats:
    if len(vectors) < 3 or not vectors.std(0).any():
        return np.zeros((len(vectors), 2), np.float32)
    perplexity = min(30, (len(vectors) - 1) / 3)
    points: Floats = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(
        vectors
    )
    return points
