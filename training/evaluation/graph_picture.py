"""The concept graph for people: as a picture, and as GraphML."""

from pathlib import Path
from typing import Literal

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from gcbm_serve.bundle.manifest import ModelDescription, edge_weights

PICTURED_EDGES = 40
_SIGNS: dict[bool, tuple[str, Literal["-", "--"], str]] = {
    True: ("#1f6fb2", "-", "makes likelier"),
    False: ("#c2451e", "--", "makes rarer"),
}


def concept_graph(model: ModelDescription) -> "nx.DiGraph[str]":
    """One edge for each pair of concepts, with the sum of its weights in the layers."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    for name, question in zip(model.concepts, model.question_of, strict=True):
        graph.add_node(name, group=model.questions[question].name)
    for (source, target), weight in edge_weights(model.edges).items():
        graph.add_edge(source, target, weight=weight)
    return graph


def write_graphml(model: ModelDescription, path: Path) -> None:
    nx.write_graphml(concept_graph(model), path)


def draw_graph(model: ModelDescription) -> Figure:
    """The strongest edges as chords of a circle, where no label can cover another."""
    strongest = list(edge_weights(model.edges).items())[:PICTURED_EDGES]
    names = sorted(
        {name for pair, _ in strongest for name in pair}, key=lambda n: (model.question_of[model.index[n]], n)
    )
    angles = dict(zip(names, np.linspace(np.pi / 2, -1.5 * np.pi, len(names), endpoint=False), strict=True))
    points = {name: (float(np.cos(angle)), float(np.sin(angle))) for name, angle in angles.items()}
    figure = Figure(figsize=(10, 10))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-2, 2), ylim=(-2, 2), aspect="equal")
    axes.set_axis_off()
    for name, (x, y) in points.items():
        axes.plot(x, y, "o", color=f"C{model.question_of[model.index[name]] % 10}", zorder=3)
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
        axes.add_patch(
            FancyArrowPatch(
                points[source],
                points[target],
                connectionstyle=f"arc3,rad={inwards}",
                arrowstyle="-|>",
                mutation_scale=11,
                shrinkB=5,
                color=colour,
                linestyle=dashes,
                linewidth=2.2 * abs(weight) / largest,
                alpha=0.8,
            )
        )
    axes.legend(handles=[Line2D([], [], color=c, linestyle=d, label=text) for c, d, text in _SIGNS.values()])
    return figure
