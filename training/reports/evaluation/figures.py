"""The figures of the report, and the concept graph as GraphML."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import networkx as nx
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE
from sklearn.metrics import roc_curve

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights
from gcbm_serve.records.contract import Floats
from gcbm_serve.system.storage import atomic_file
from training.metrics.interventions import Curve
from training.metrics.reviewers import FallibleCurve
from training.reports.evaluation.subject import Subject

_POINTS = 600  # t-SNE is slow, and more points would only cover each other.
_POLICY_COLOURS = {"random": "C7", "ucp": "C0", "expected-change": "C2", "lazy": "C1"}
_CURVES = 6
_SIGNS: dict[bool, tuple[str, Literal["-", "--"], str]] = {
    True: ("#1f6fb2", "-", "makes likelier"),
    False: ("#c2451e", "--", "makes rarer"),
}


def draw_curves(curves: Sequence[Curve]) -> Figure:
    units = list(dict.fromkeys(curve.unit for curve in curves))
    figure = Figure(figsize=(5 * len(units), 3.6), layout="constrained")
    panels = dict(zip(units, figure.subplots(1, len(units), squeeze=False, sharey=True)[0], strict=True))
    for curve in curves:
        label, style = (f"{curve.policy} (oracle)", ":") if curve.oracle else (curve.policy, "o-")
        colour = _POLICY_COLOURS[curve.policy]
        panels[curve.unit].plot(curve.corrected, curve.class_accuracy, style, label=label, color=colour)
    for unit, axes in panels.items():
        _label_accuracy(axes, f"{unit.capitalize()}s corrected")
    return figure


def draw_fallible(curves: Sequence[FallibleCurve]) -> Figure:
    figure = Figure(figsize=(5, 3.6), layout="constrained")
    axes = figure.add_subplot()
    for curve in curves:
        axes.plot(curve.corrected, curve.class_accuracy, "o-", label=f"{curve.wrong:.0%} wrong")
    axes.axhline(curves[0].class_accuracy[0], linestyle=":", color="C7", label="no answers")
    _label_accuracy(axes, "Groups answered")
    return figure


def _label_accuracy(axes: Axes, counted: str) -> None:
    axes.set(xlabel=counted, ylabel="Class accuracy")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def draw_roc(subject: Subject, per_class: Sequence[dict[str, Any]]) -> Figure:
    """For the classes with the least AUC, each against the rest. A dot marks where its labels lie."""
    probs, probe = subject.assessment.class_probs, subject.baselines.get("linear_probe")
    figure = Figure(figsize=(5, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel="False alarms (1 - specificity)", ylabel="Sensitivity")
    axes.plot([0, 1], [0, 1], ":", color="C7", label="chance")
    drawn = sorted((one["auc"], at) for at, one in enumerate(per_class) if one["auc"] is not None)[:_CURVES]
    for colour, (area, at) in enumerate(drawn):
        one, own = per_class[at], subject.dataset.labels == at
        axes.plot(*roc_curve(own, probs[:, at])[:2], color=f"C{colour}", label=f" {one['name']} ({area:.2f})")
        axes.plot(1 - one["specificity"], one["sensitivity"], "o", color=f"C{colour}")
        if probe is not None:
            axes.plot(*roc_curve(own, probe[:, at])[:2], "--", color=f"C{colour}", linewidth=0.8)
    axes.legend(loc="lower right", fontsize=9)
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
    """Each image's concepts by class and, if the layer has two anchors, the embeddings around those."""
    run, dataset = subject.opened.run, subject.dataset
    rng, layer = np.random.default_rng(0), run.model.layer if run else None
    rows, anchors = rng.permutation(len(dataset))[:_POINTS], layer.shared_anchors() if layer else None
    outputs, panels = subject.answers.take(rows), 1 if anchors is None else 2
    figure = Figure(figsize=(3 + 4 * panels, 4.6), layout="constrained")
    axes = figure.add_subplot(1, panels, 1, xticks=[], yticks=[], title="Images, coloured by true class")
    points, labels = _tsne(outputs.concept_probs), dataset.labels[rows]
    for label in np.unique(labels):
        x, y = points[labels == label].T
        axes.scatter(x, y, s=9, label=f" {dataset.classes[label]}")
    if len(dataset.classes) <= 10:  # More classes than that share colours.
        axes.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5))
    if layer and anchors is not None:
        reading = layer.read(torch.from_numpy(outputs.state))
        chosen = rng.permutation(reading.logits.numel())[:_POINTS]
        present = (outputs.concept_probs.ravel()[chosen] >= 0.5).astype(int)
        points = _tsne(torch.cat([reading.embeddings.flatten(0, 1)[chosen], anchors]).numpy())
        axes = figure.add_subplot(1, 2, 2, xticks=[], yticks=[], title="Projected concepts and the anchors")
        for value, (name, colour) in enumerate((("absent", "C7"), ("present", "C0"))):
            (xs, ys), (x, y) = points[:-2][present == value].T, points[value - 2]
            axes.scatter(xs, ys, s=9, color=colour, label=f"predicted {name}")
            axes.scatter(x, y, s=260, marker="*", color=colour, edgecolor="k", label=f"{name} anchor")
        axes.legend(fontsize=8)
    return figure


def _tsne(vectors: Floats) -> Floats:
    if len(vectors) < 3 or not vectors.std(0).any():
        return np.zeros((len(vectors), 2), np.float32)
    perplexity = min(30, (len(vectors) - 1) / 3)
    return np.asarray(
        TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(vectors)
    )


def write_graphml(model: ModelDescription, path: Path) -> None:
    """One edge for each pair of concepts, with the sum of its weights in the layers."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    for name, question in zip(model.concepts, model.question_of, strict=True):
        graph.add_node(name, group=model.questions[question].name)
    for (source, target), weight in edge_weights(model.edges).items():
        graph.add_edge(source, target, weight=weight)
    with atomic_file(path) as staged:
        nx.write_graphml(graph, staged)


def draw_graph(model: ModelDescription, strongest: Sequence[tuple[tuple[str, str], float]]) -> Figure:
    """The strongest edges as chords of a circle, where no label can cover another."""
    question_of = {name: model.question_of[model.index[name]] for pair, _ in strongest for name in pair}
    names = sorted(question_of, key=lambda name: (question_of[name], name))
    angles = dict(zip(names, np.linspace(np.pi / 2, -1.5 * np.pi, len(names), endpoint=False), strict=True))
    points = {name: (float(np.cos(angle)), float(np.sin(angle))) for name, angle in angles.items()}
    figure = Figure(figsize=(10, 10))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-2, 2), ylim=(-2, 2), aspect="equal")
    axes.set_axis_off()
    for name, (x, y) in points.items():
        axes.plot(x, y, "o", color=f"C{question_of[name] % 10}", zorder=3)
        turn = np.degrees(angles[name]) + (180 if x < 0 else 0)
        label = name if len(name) <= 40 else f"{name[:39]}\N{HORIZONTAL ELLIPSIS}"
        side = "right" if x < 0 else "left"
        axes.text(
            1.04 * x, 1.04 * y, label, rotation=turn, rotation_mode="anchor", ha=side, va="center", size=8.5
        )
    largest = abs(strongest[0][1]) or 1
    for (source, target), weight in strongest:
        colour, dashes, _ = _SIGNS[weight > 0]
        (x0, y0), (x1, y1) = points[source], points[target]
        inwards = np.copysign(0.15 + 0.35 * max(0, x0 * x1 + y0 * y1), y0 * x1 - x0 * y1)
        chord = FancyArrowPatch(
            (x0, y0), (x1, y1), connectionstyle=f"arc3,rad={inwards}", arrowstyle="-|>", shrinkB=5
        )
        chord.set(color=colour, linestyle=dashes, linewidth=2.2 * abs(weight) / largest)
        axes.add_patch(chord).set(mutation_scale=11, alpha=0.8)
    axes.legend(handles=[Line2D([], [], color=c, linestyle=d, label=text) for c, d, text in _SIGNS.values()])
    return figure
