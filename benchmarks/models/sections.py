"""The benchmark's tables. Each names its trials, and makes a row of each one's results over the seeds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import stats

from benchmarks.models.trials import PROBE, Result, Scores, Trial
from gcbm_serve.bundle.manifest import edge_weights

Results = Callable[[Trial], list[Result]]
Row = Sequence[str]

_CUB, _SMALL_CUB, _CELLS = "cub100", "cub100 at 112 px", "wbcatt"
_CLIP_SETS = ("Caltech101", "Flowers102")
_SUPERVISED = ("cbm", "cem", "probcbm", "vip", "vip-lp")
_SCORES = ("Accuracy", "Hamming", "Macro F1", "Accuracy, a quarter corrected", "Error on the other concepts")
_PAIRED = (
    "Errors of cbm, and the graph's change",
    "Class",
    "With 10% wrong answers",
    "Other concepts",
)


@dataclass(frozen=True)
class Section:
    header: Row
    rows: Callable[[Results], Iterator[Row]]


def _twins(names: Sequence[str]) -> list[str]:
    return [f"{prefix}{name}" for name in names for prefix in ("", "graph-")]


def _percent(values: Sequence[float | None], spread: bool = False) -> str:
    known = 100 * np.array([value for value in values if value is not None])
    if not len(known):
        return ""
    return f"{known.mean():.2f}" + (f" ± {known.std(ddof=1):.2f}" if spread and len(known) > 1 else "")


def _metric(results: list[Result], name: str) -> str:
    return _percent([result.test.metrics.get(name) for result in results], spread=name == "class_accuracy")


def _after_quarter(splits: Sequence[Scores | None]) -> Row:
    corrected = [scores for scores in splits if scores and scores.wrong_after_quarter]
    return (
        _percent([1 - float(np.mean(scores.wrong_after_quarter)) for scores in corrected]),
        _percent([float(np.mean(scores.other_concepts_wrong)) for scores in corrected]),
    )


def _scores(results: list[Result]) -> Row:
    metrics = (_metric(results, name) for name in ("class_accuracy", "hamming_score", "concept_macro_f1"))
    return (*metrics, *_after_quarter([result.test for result in results]))


def _edge_count(results: list[Result]) -> str:
    return f"{np.mean([len(edge_weights(result.edges)) for result in results]):,.0f}"


def _supervised(data: str, names: Sequence[str]) -> Section:
    """Without its graph, each is the same network."""
    models = (PROBE, *(f"graph-{name}" for name in names))
    return Section(("Model", *_SCORES), lambda of: ((m, *_scores(of(Trial(data, m)))) for m in models))


def _paired(of: Results, *sets: str) -> Iterator[Row]:
    """The two differ in the edges alone. The interval is Student's t over images, each a mean over seeds."""
    for data in sets:
        plain, graph, cells = of(Trial(data, "cbm")), of(Trial(data, "graph-cbm")), []
        for errors in ("wrong_after_quarter", "wrong_after_errors", "other_concepts_wrong"):
            before, after = (np.mean([getattr(r.test, errors) for r in rs], 0) for rs in (plain, graph))
            change = 100 * (after - before)
            mean, reach = change.mean(), stats.t.ppf(0.975, len(change) - 1) * stats.sem(change)
            cells.append(
                f"{100 * before.mean():.2f}, {mean:+.2f} ({mean - reach:+.2f} to {mean + reach:+.2f})"
            )
        yield data, *cells


def _sparsity(of: Results) -> Iterator[Row]:
    trials = [Trial(_SMALL_CUB, "graph-cbm", {"graph": {"edges_per_concept": n}}) for n in (1, 2, 4, 8, 0)]
    for results in map(of, [Trial(_SMALL_CUB, "cbm"), *trials]):
        yield (
            _edge_count(results),
            *_after_quarter([r.val for r in results]),
            *_after_quarter([r.test for r in results]),
        )


def _strongest(of: Results) -> Iterator[Row]:
    for data in (_CUB, _CELLS):
        graphs = [edge_weights(result.edges) for result in of(Trial(data, "graph-cbm"))]
        mean = {pair: np.mean([graph.get(pair, 0) for graph in graphs]) for graph in graphs for pair in graph}
        for pair in sorted(mean, key=lambda pair: -abs(mean[pair]))[:5]:
            yield (
                data,
                *pair,
                ", ".join(f"{graph[pair]:+.1f}" if pair in graph else "none" for graph in graphs),
            )


def _stability(of: Results) -> Iterator[Row]:
    for data in (_CUB, _CELLS):
        graphs = [edge_weights(result.edges) for result in of(Trial(data, "graph-cbm"))]
        pairs = list(combinations(graphs, 2))
        yield (
            data,
            _percent([len(a.keys() & b.keys()) / len(a) for a, b in pairs]),
            _percent([float(np.mean([edge in b for edge in list(a)[:20]])) for a, b in pairs]),
            _percent(
                [float(np.mean([a[edge] * b[edge] > 0 for edge in a.keys() & b.keys()])) for a, b in pairs]
            ),
        )


def _label_free(of: Results) -> Iterator[Row]:
    for model in (PROBE, *_twins(("pcbm", "lf-cbm", "cdm"))):
        cells = []
        for results in (of(Trial(data, model)) for data in _CLIP_SETS):
            zeroed = _percent([result.accuracy_without_edges for result in results])
            cells += [_metric(results, "class_accuracy"), zeroed and _edge_count(results), zeroed]
        yield model, *cells


def _ablations(of: Results) -> Iterator[Row]:
    printed = {"propagation": "paper", "edges_per_concept": 0, "learning_rate_scale": 1}
    for title, trial in {
        "graph-cbm, not trained for the rule": Trial(_CUB, "graph-cbm", {"remainder_weight": 0}),
        "graph-cbm, equation 1 as printed": Trial(_CUB, "graph-cbm", {"graph": printed}),
        "vip, margin 0.1": Trial(_CUB, "vip", {"layer": {"margin": 0.1}}),
        "vip, m 6": Trial(_CUB, "vip", {"layer": {"projection_size": 6}}),
        "vip, m 24": Trial(_CUB, "vip", {"layer": {"projection_size": 24}}),
        "vip, d 16": Trial(_CUB, "vip", {"layer": {"embedding_size": 16}}),
        "vip, d 32": Trial(_CUB, "vip", {"layer": {"embedding_size": 32}}),
    }.items():
        yield title, *_scores(of(trial))


def _leakage(of: Results) -> Iterator[Row]:
    for model in ("cbm", "vip"):
        trials = (Trial(_CUB, model, group_share=share) for share in (0.25, 0.5, 0.75, 1))
        yield model, *(_metric(of(trial), "class_accuracy") for trial in trials)


SECTIONS = {
    "paired": Section(_PAIRED, lambda of: _paired(of, _CUB, _CELLS)),
    "celeba": Section(_PAIRED, lambda of: _paired(of, "CelebA")),
    "label-free": Section(
        ("Model", *(title for data in _CLIP_SETS for title in (data, "Edges", "Edges zeroed"))), _label_free
    ),
    "sparsity": Section(
        ("Edges", "Validation: accuracy", "Other concepts", "Test: accuracy", "Other concepts"), _sparsity
    ),
    "strongest": Section(("Data", "From", "To", "Weight in each seed"), _strongest),
    "stability": Section(("Data", "Edges in another seed", "Of the strongest 20", "Same sign"), _stability),
    "cub100": _supervised(_CUB, _SUPERVISED),
    "ablations": Section(("Model", *_SCORES), _ablations),
    "leakage": Section(("Groups known", "25%", "50%", "75%", "100%"), _leakage),
    "wbcatt": _supervised(_CELLS, _SUPERVISED),
}
