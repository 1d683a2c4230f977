"""Table 2 of the Graph CBM paper, whose concepts are labelled."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from benchmarks.papers.bench import Bench
from benchmarks.papers.printing import figure, gain, print_table
from benchmarks.papers.rows import Row, of_a_network, of_a_run
from benchmarks.papers.subsets import read_published, table_of
from training.encoders.biovil import load_biovil
from training.encoders.own import captured
from training.pipeline.gathering import gather_inputs

BIOVIL_FILE = "biovil_image_resnet50_proj_size_128.pt"
MODELS = ("cbm", "graph-cbm", "cem", "graph-cem")
_DEFAULT = "Our default"


class Column(NamedTuple):
    epochs: int
    alphas: dict[str, float]
    """Tables 7 and 8."""
    printed: list[tuple[float, float]]
    """Each model's class accuracy and concept AUC."""
    encoder_file: str | None = None


# fmt: off
DATASETS = {
    "CUB": Column(100, {"cbm": 0.05, "cem": 0.07},
        [(78.45, 70.40), (80.03, 68.33), (80.86, 61.34), (81.11, 61.53)]),
    "AwA2": Column(50, {"cbm": 0.01, "cem": 0.07},
        [(95.24, 97.48), (95.34, 97.05), (95.21, 98.16), (95.49, 98.62)]),
    "CheXpert": Column(50, {"cbm": 0.03, "cem": 0.07},
        [(66.40, 83.41), (66.82, 83.20), (66.73, 77.93), (66.93, 78.27)], BIOVIL_FILE),
}
# fmt: on


def report(bench: Bench) -> None:
    for name, column in bench.chosen(DATASETS).items():
        rows = _measured(bench, name, column) if bench.has(name) else {}
        header = ["Model", "Row", "Class accuracy", "Concept AUC", "The graph's gain"]
        print_table(f"Table 2: {name}", header, _lines(column, rows))


def _measured(bench: Bench, name: str, column: Column) -> dict[str, list[Row]]:
    table, rows = table_of(name, read_published(bench.data / name), bench.sizes), {}
    encoder = captured(*load_biovil(bench.data / column.encoder_file)) if column.encoder_file else None
    gather = cache(lambda: gather_inputs(table, settings[0]))
    for model in MODELS:
        family = model.removeprefix("graph-")
        flags = {"epochs": column.epochs, "graph": {"activation_contrast": column.alphas[family]}}
        printed = partial(bench.as_printed, f"graph-paper-{family}", table, model=model, encoder=encoder)
        settings = [printed(seed, **flags) for seed in bench.seeds]
        rows[model] = [of_a_network(table, one, gather) for one in settings]
    return rows | {_DEFAULT: [of_a_run(table, bench.as_default(table, seed)) for seed in bench.seeds]}


def _lines(column: Column, rows: dict[str, list[Row]]) -> Iterator[list[str]]:
    def ours(model: str) -> list[str]:
        return [figure(rows.get(model)), figure(rows.get(model), "concept_auc")]

    printed = dict(zip(MODELS, column.printed, strict=True))
    for model, (accuracy, auc) in printed.items():
        plain, gains = model.removeprefix("graph-"), ("", "")
        if plain != model:
            gains = f"{accuracy - printed[plain][0]:+.2f}", gain(rows.get(plain), rows.get(model))
        yield [model, "Paper", f"{accuracy:.2f}", f"{auc:.2f}", gains[0]]
        yield ["", "Its recipe, here", *ours(model), gains[1]]
    yield [_DEFAULT, "", *ours(_DEFAULT), ""]
