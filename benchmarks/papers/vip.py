"""Tables 1 and 2 of the ViP-CBM paper."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from benchmarks.papers.bench import Bench
from benchmarks.papers.printing import figure, gain, print_table
from benchmarks.papers.rows import Row, of_a_network, of_a_run
from benchmarks.papers.subsets import Sizes, read_published, table_of
from gcbm_serve.records.concepts import ConceptSchema
from training.models.model import ConceptModel
from training.pipeline.gathering import gather_inputs
from training.settings.configuration import resolve_settings

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "scalar CBM": ("vip-paper-cbm", {}),
    "CEM": ("vip-paper-cem", {}),
    "ProbCBM": ("vip-paper-probcbm", {}),
    "ViP": ("vip-paper-vip", {}),
    "ViP, margin": ("vip-paper-vip", {"layer": {"margin": 0.1}}),
    "ViP, LP": ("vip-paper-vip", {"model": "vip-lp"}),
}
_DEFAULT = "Our default"
_MEASURES = {
    "hamming_score": "Hamming score",
    "exact_match": "Exact match",
    "worst_group_exact_match": "Worst group",
    "class_accuracy": "Class accuracy",
}
_PARAMETERS = {"scalar CBM": 254_296, "CEM": 744_681, "ProbCBM": 746_185, "ViP": 289_625}


class Column(NamedTuple):
    changes: dict[str, Any]
    """To the recipes, which are for CUB."""
    printed: Sequence[tuple[float, float, float, float]]
    """The paper's measures of each of the models."""
    sizes: Sizes = Sizes()


# fmt: off
DATASETS = {
    "CelebA": Column(
        {"image_size": 64, "fit": "squash", "augment": [], "concept_weight": 1}
        | {"learning_rate": 0.005, "encoder_learning_rate": 0.005},
        [(87.89, 48.82, 75.98, 36.09), (88.28, 49.52, 76.12, 36.60), (88.72, 51.00, 76.87, 37.74),
         (88.30, 49.18, 77.30, 37.33), (88.51, 49.61, 76.97, 37.96), (88.34, 49.87, 77.71, 37.28)],
        Sizes(train=13_564, val=1656),  # A twelfth of the official splits.
    ),
    "CUB": Column(
        {},
        [(95.29, 42.70, 78.19, 71.97), (95.06, 38.87, 76.51, 71.86), (95.17, 40.32, 77.43, 72.68),
         (94.96, 37.84, 76.46, 71.69), (95.00, 38.98, 76.70, 71.15), (93.98, 36.47, 72.48, 64.62)],
    ),
    "AwA2": Column(
        {"image_size": 256, "grid": 8, "epochs": 250, "learning_rate": 0.002, "encoder_learning_rate": 0.002},
        [(97.08, 78.16, 82.88, 87.82), (96.96, 76.46, 82.88, 87.94), (97.04, 77.98, 83.66, 88.22),
         (97.02, 78.57, 84.03, 88.18), (97.01, 79.06, 84.31, 88.07), (96.92, 77.41, 83.35, 88.01)],
    ),
}
# fmt: on


def report(bench: Bench) -> None:
    counts = ([model, f"{count:,}", f"{parameters(model):,}"] for model, count in _PARAMETERS.items())
    print_table("Table 1: parameters for CUB", ["Model", "Paper", "Ours"], counts)
    for name, column in bench.chosen(DATASETS).items():
        rows = _measured(bench, name, column) if bench.has(name) else {}
        header = ["Model", "Row", *_MEASURES.values(), "Against the scalar CBM"]
        print_table(f"Table 2: {name}", header, _lines(column, rows))
        if rows:
            best = max(MODELS, key=lambda model: sum(row["class_accuracy"] for row in rows[model]))
            print(f"\nOur default against the best of the six, {best}: {gain(rows[best], rows[_DEFAULT])}")


def parameters(model: str) -> int:
    """After the backbone, whose map is 7 by 7."""
    cub = ConceptSchema.from_names(map(str, range(112)))
    built = ConceptModel(resolve_settings(MODELS[model][0]), cub, (1 + 7 * 7, 512), 200)
    return sum(weights.numel() for weights in built.parameters())


def _measured(bench: Bench, name: str, column: Column) -> dict[str, list[Row]]:
    table = table_of(
        name, read_published(bench.data / name), bench.sizes if any(bench.sizes) else column.sizes
    )
    settings = {
        model: [bench.as_printed(recipe, table, seed, **column.changes, **own) for seed in bench.seeds]
        for model, (recipe, own) in MODELS.items()
    }
    inputs = cache(partial(gather_inputs, table, settings["ViP"][0]))
    rows = {model: [of_a_network(table, one, inputs) for one in each] for model, each in settings.items()}
    return rows | {_DEFAULT: [of_a_run(table, bench.as_default(table, seed)) for seed in bench.seeds]}


def _lines(column: Column, rows: dict[str, list[Row]]) -> Iterator[list[str]]:
    def ours(model: str) -> list[str]:
        against = "" if model == "scalar CBM" else gain(rows.get("scalar CBM"), rows.get(model))
        return [*(figure(rows.get(model), measure) for measure in _MEASURES), against]

    for model, printed in zip(MODELS, column.printed, strict=True):
        lead = printed[-1] - column.printed[0][-1]
        yield [model, "Paper", *(f"{value:.2f}" for value in printed), f"{lead:+.2f}" if lead else ""]
        yield ["", "Its recipe, here", *ours(model)]
    yield [_DEFAULT, "", *ours(_DEFAULT)]
