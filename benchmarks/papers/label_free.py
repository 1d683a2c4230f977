"""Tables 1 and 4 of the Graph CBM paper, and the curves of its figure 3A."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.papers.bench import Bench
from benchmarks.papers.lazy import SHARES, lazy_curve
from benchmarks.papers.printing import NOT_RUN, figure, gain, print_table
from benchmarks.papers.rows import Row, of_a_network, of_a_run, on_test
from benchmarks.papers.subsets import read_published, table_of
from benchmarks.papers.words import LABO, LF_CBM, candidates, selected
from training.fitting.procedure import Trained
from training.models.inputs import Inputs
from training.pipeline.gathering import gather_inputs
from training.settings.configuration import resolve_settings
from training.settings.run import Settings

FAMILIES = {"pcbm": "PCBM", "lf-cbm": "LF-CBM"}
_RECIPE, _OURS, _ABLATED, _DEFAULT = "Its recipe, here", "Our settings", "No contrast", "Our default"
_STANDARDISED = "The same on standardised scores"
_BATCH = 512


class Model(NamedTuple):
    """What the paper says of one family on one dataset: appendices A and B, and table 1."""

    concepts: int
    epochs: int
    beta: float
    plain: float
    with_graph: float


class Column(NamedTuple):
    words: str
    images: int
    """That the paper trains on."""
    models: dict[str, Model]
    without_contrast: float | None = None
    """Table 4."""
    tests_on_validation: bool = False


def _both(pcbm: Model, lf_cbm: Model) -> dict[str, Model]:
    return dict(zip(FAMILIES, (pcbm, lf_cbm), strict=True))


# fmt: off
DATASETS = {
    "HAM10000": Column(LABO.format("HAM10000"), 10_000,
        _both(Model(48, 100, 0.05, 77.61, 78.50), Model(48, 100, 0.05, 66.76, 67.47)), 77.66),
    "CIFAR-100": Column(LF_CBM.format("cifar100"), 50_000,
        _both(Model(50, 30, 0.05, 80.02, 80.86), Model(892, 100, 0.05, 65.16, 65.96)), 75.67),
    "CIFAR-10": Column(LF_CBM.format("cifar10"), 50_000,
        _both(Model(30, 50, 0.05, 95.71, 95.95), Model(143, 100, 0.1, 86.40, 86.54))),
    "CUB": Column(LF_CBM.format("cub"), 5990,
        _both(Model(370, 100, 0.2, 74.69, 77.95), Model(370, 100, 0.2, 73.90, 75.59)), 76.89),
    "Flowers102": Column(LABO.format("flower"), 1020,
        _both(Model(108, 100, 0.01, 79.01, 89.25), Model(108, 500, 0.05, 84.77, 86.00)), None, True),
}
# fmt: on

Rows = dict[tuple[str, str], list[Row]]
"""By the model and the way that it was trained."""


def report(bench: Bench) -> None:
    columns = bench.chosen(DATASETS)
    words = {name: candidates(bench.data / one.words) for name, one in columns.items() if bench.has(name)}
    rows = {name: _measured(bench, name, words[name]) if name in words else {} for name in columns}
    header = ["Data", "Row", "Without the graph", "With it", "Its gain"]
    for family, title in FAMILIES.items():
        print_table(f"Table 1: {title}", header, _gains(family, rows))
    header = ["Data", "Row", "Without the contrastive losses", "With them", "Their gain"]
    print_table("Table 4: Graph PCBM", header, _ablations(rows))
    header = ["Data", "Model", *(f"{share:.0%}" for share in SHARES[::2])]
    print_table("Figure 3A: accuracy as concepts are corrected", header, _curves(rows))


def _measured(bench: Bench, name: str, words: Path) -> Rows:
    column, rows = DATASETS[name], Rows()
    dataset = read_published(bench.data / name, words)
    if column.tests_on_validation:  # Its test images validate instead.
        swapped = np.select([dataset.splits == "val", dataset.splits == "test"], ["test", "val"], "train")
        dataset = replace(dataset, splits=swapped)
    table = table_of(name, dataset, bench.sizes)
    images = min(len(dataset.rows("train")), bench.sizes.train or len(dataset))
    for family, printed in column.models.items():
        if bench.family not in (None, family):
            continue
        # A subset gets as many updates as the whole had, since those decide how far a head comes.
        updates = printed.epochs * math.ceil(column.images / _BATCH)
        ways = _Ways(bench, table, words, family, printed.beta, updates, images)
        count = min(printed.concepts, bench.most_concepts or printed.concepts)
        inputs = cache(partial(_gathered, table, ways.as_printed(family, 0), count))
        for model in (family, f"graph-{family}"):
            for way, settings in ways.of(model, ablated=bool(column.without_contrast)).items():
                rows[model, way] = [of_a_network(table, one, inputs, _with_curve, count) for one in settings]
        if family == "pcbm":
            flags = {"concepts": words, **ways.features(ways.as_printed(family, 0))}
            rows[family, _DEFAULT] = [
                of_a_run(table, bench.as_default(table, s, **flags)) for s in bench.seeds
            ]
    return rows


@dataclass(frozen=True)
class _Ways:
    """To train one family on one dataset. A model and its graph twin differ in nothing else."""

    bench: Bench
    table: Path
    words: Path
    family: str
    beta: float
    updates: int
    images: int

    def of(self, model: str, ablated: bool) -> dict[str, list[Settings]]:
        ways = {_RECIPE: self.as_printed, _OURS: self.as_ours}
        if self.family == "pcbm":  # Half of such scores are negative, which ReLU would lose.
            ways[_STANDARDISED] = partial(self.as_printed, scores="standardised", sigma="elu")
        if ablated and model == "graph-pcbm":
            ways[_ABLATED] = partial(self.as_printed, activation_contrast=0, embedding_contrast=0)
        return {name: [way(model, seed) for seed in self.bench.seeds] for name, way in ways.items()}

    def as_printed(self, model: str, seed: int, scores: str | None = None, **graph: object) -> Settings:
        batches = math.ceil(self.images / self.bench.recipe_changes.get("batch_size", _BATCH))
        flags: dict[str, Any] = {
            "model": model,
            "concepts": self.words,
            "epochs": math.ceil(self.updates / batches),
            "layer": scores and {"scores": scores},
            "graph": {"l1_weight": self.beta, **graph},
        }
        return self.bench.as_printed(f"graph-paper-{self.family}", self.table, seed, **flags)

    def as_ours(self, model: str, seed: int) -> Settings:
        seen = self.features(self.as_printed(model, seed))
        return resolve_settings(None, self.table, model=model, seed=seed, concepts=self.words, **seen)

    @staticmethod
    def features(printed: Settings) -> dict[str, Any]:
        """The settings that give the same ones."""
        return printed.model_dump(include={"encoder", "clip_encoder", "fit"})


def _gathered(table: Path, settings: Settings, concepts: int) -> Inputs:
    return selected(gather_inputs(table, settings), concepts)


def _with_curve(trained: Trained) -> Row:
    return on_test(trained) | {"corrected": lazy_curve(trained)}


def _gains(family: str, rows: dict[str, Rows]) -> Iterator[list[str]]:
    for name in rows:
        column = DATASETS[name]
        yield [name, *_as_in_the_paper(column.models[family].plain, column.models[family].with_graph)]
        for way in (_RECIPE, *(way for way in (_STANDARDISED, _OURS) if (family, way) in rows[name])):
            plain, graph = rows[name].get((family, way)), rows[name].get((f"graph-{family}", way))
            yield ["", way, figure(plain), figure(graph), gain(plain, graph)]
        if default := rows[name].get((family, _DEFAULT)):
            yield ["", _DEFAULT, figure(default), "", ""]


def _ablations(rows: dict[str, Rows]) -> Iterator[list[str]]:
    for name in rows:
        if (column := DATASETS[name]).without_contrast:
            yield [name, *_as_in_the_paper(column.without_contrast, column.models["pcbm"].with_graph)]
            without, whole = (rows[name].get(("graph-pcbm", way)) for way in (_ABLATED, _RECIPE))
            yield ["", _RECIPE, figure(without), figure(whole), gain(without, whole)]


def _curves(rows: dict[str, Rows]) -> Iterator[list[str]]:
    shown = {"PCBM": ("pcbm", _RECIPE), "Graph PCBM": ("graph-pcbm", _RECIPE), _DEFAULT: ("pcbm", _DEFAULT)}
    for name, own in rows.items():
        if shown[_DEFAULT] not in own:
            yield [name, "", *(NOT_RUN for _ in SHARES[::2])]
            continue
        for at, (title, key) in enumerate(shown.items()):
            curve = np.mean([row["corrected"] for row in own[key]], 0)
            points = np.interp(SHARES[::2], np.linspace(0, 1, len(curve)), curve)
            yield ["" if at else name, title, *(f"{100 * point:.1f}" for point in points)]


def _as_in_the_paper(old: float, new: float) -> list[str]:
    return ["Paper", f"{old:.2f}", f"{new:.2f}", f"{new - old:+.2f}"]
