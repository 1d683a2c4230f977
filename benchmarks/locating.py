"""`python -m benchmarks.locating REAL_DATA [PART]...`: how well `graph-located` reads and places concepts.

Encoding the images takes about 25 minutes on two cores, once. The exit code is 1 if a target is missed.
"""

import csv
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks.checks import Check, conclude
from benchmarks.models.datasets import CUB
from benchmarks.small_data import BREAST
from gcbm_serve.images.decoding import decode_mask, image_size
from gcbm_serve.images.regions import Box
from gcbm_serve.inference.locating import peaks
from gcbm_serve.records.contract import Floats
from training.data import draw_folds
from training.features.batches import Rows
from training.features.encoding import encode_pixels
from training.fitting.procedure import UNHURRIED
from training.metrics.summary import summarise
from training.models.inference import TorchHead
from training.models.inputs import Inputs
from training.pipeline.train import Training, plan
from training.search.judging import judge

_MODEL = "graph-located"
_POINTED_IMAGES = 30
_NEAR = 0.2
_HIDDEN_IMAGES = 20
_WINGS, _LEGS, _EYES = (("left " + part, "right " + part) for part in ("wing", "leg", "eye"))
_PARTS_BY_WORD = {
    **{part: (part,) for part in ("back", "belly", "breast", "crown", "forehead", "nape", "tail", "throat")},
    **{"bill": ("beak",), "wing": _WINGS, "leg": _LEGS, "eye": _EYES},
}

Marks = dict[tuple[str, str], list[tuple[float, float]]]
"""By image and group, each place at which its part is seen."""


def _trained(training: Training, inputs: Inputs) -> TorchHead:
    return TorchHead(judge(inputs, training.resolve).finish(UNHURRIED).model)


def _scores(head: TorchHead, inputs: Inputs) -> list[float]:
    """Test accuracy and concept macro F1."""
    test = inputs.dataset.rows("test")
    found: dict[str, Any] = summarise(head(head.states(inputs.features[test])), inputs.dataset.take(test))
    return [100 * found["class_accuracy"], 100 * found["concept_macro_f1"]]


def _peaks(head: TorchHead, inputs: Inputs, rows: Rows) -> NDArray[np.float64]:
    """`[N, K, 2]`, in fractions of the original images."""
    assert inputs.encoder is not None
    sizes = [image_size(file, upright=True) for file in inputs.dataset.take(rows).files()]
    windows = [inputs.encoder.preprocessing.window(size, Box(0, 0, *size)) for size in sizes]
    maps = head.maps(inputs.features[rows])
    return np.array([peaks(own, window) for own, window in zip(maps, windows, strict=True)])


def _faithfulness(head: TorchHead, inputs: Inputs, seed: int) -> Floats:
    """How far a group's concepts move with its map's top tenth hidden, and with a random tenth."""
    dataset, encoder, rng = inputs.dataset, inputs.encoder, np.random.default_rng(seed)
    assert encoder is not None
    moves, grid = [], head.maps(inputs.features[:1]).shape[-1]
    for row in rng.choice(dataset.rows("test"), _HIDDEN_IMAGES, replace=False):
        pixels, features = encoder.preprocessing(dataset.images()[row]), inputs.features[[row]]
        groups = [dataset.schema.positions(question) for question in dataset.schema.questions]
        chosen = [groups[at] for at in rng.choice(len(groups), 3, replace=False)]
        rankings = [*(head.maps(features)[0, group[0]] for group in chosen), rng.random((grid, grid))]
        hidden = np.array([one > np.quantile(one, 0.9) for one in rankings])
        hidden = hidden.repeat(len(pixels) // grid, 1).repeat(len(pixels) // grid, 2)[..., None]
        covered = np.where(hidden, np.array(encoder.preprocessing.fill, np.uint8), pixels)
        both = np.concatenate([features, encode_pixels(covered, encoder, grid)])
        before, *after, at_random = head(head.states(both)).concept_probs
        for group, own in zip(chosen, after, strict=True):
            moves.append([np.abs(probs - before)[group].mean() for probs in (own, at_random)])
    return np.asarray(np.mean(moves, axis=0))


def _faithful(name: str, moves: list[Floats]) -> Check:
    top, at_random = np.mean(moves, axis=0)
    return Check(
        f"{name}: the top tenth moves {top:.3f}, a random one {at_random:.3f}", top / at_random, ">=", 3
    )


def cells(real_data: Path, seeds: int) -> Iterator[Check]:
    scores, moves = [], []
    for seed in range(seeds):
        training = plan(real_data / "wbcatt", "blood-cells-located", {"seed": seed})
        head = _trained(training, inputs := training.inputs())
        scores.append(_scores(head, inputs))
        moves.append(_faithfulness(head, inputs, seed))
    print("wbcatt, accuracy and F1 of each seed:", np.round(scores, 2).tolist())
    accuracy, f1 = np.mean(scores, axis=0)
    yield Check("wbcatt: concept macro F1", f1, ">=", 90.5)
    yield Check("wbcatt: accuracy", accuracy, ">=", 98.7)
    yield _faithful("wbcatt", moves)


def _marks(real_data: Path, groups: list[str]) -> Marks:
    path_of = dict(line.split() for line in (real_data / CUB / "images.txt").read_text().splitlines())
    parts_of = {g: parts for g in groups for word, parts in _PARTS_BY_WORD.items() if word in g.split("_")}
    marks: Marks = {}
    with (real_data / "cub-annotations/train_parts.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            for group in (group for group, parts in parts_of.items() if row["part"] in parts):
                key = f"images/{path_of[row['image_id']]}", group
                marks.setdefault(key, []).append((float(row["x"]), float(row["y"])))
    return marks


def _on_the_part(inputs: Inputs, marks: Marks, head: TorchHead | None) -> float:
    """On the validation images. Without a `head`, of the fixed point that is best for each group there."""
    dataset, rows = inputs.dataset, inputs.dataset.rows("val")
    found, hits = _peaks(head, inputs, rows) if head else None, []
    everywhere = np.indices((21, 21)).reshape(2, -1).T / 20
    for question in dataset.schema.questions:
        own = []
        for at, row in enumerate(rows):
            if truths := marks.get((dataset.paths[row], question.name)):
                guesses = everywhere if found is None else found[at, dataset.schema.positions(question)[:1]]
                own.append(np.linalg.norm(guesses[:, None] - truths, axis=2).min(1) <= _NEAR)
        hits += list(np.array(own)[:, np.sum(own, axis=0).argmax()]) if own else []
    return 100 * float(np.mean(hits))


def birds(real_data: Path, seeds: int) -> Iterator[Check]:
    found, moves = [], []
    for seed in range(seeds):
        pooled = plan(real_data / CUB, None, {"model": "graph-cbm", "seed": seed})
        inputs = pooled.inputs()
        dataset, row = inputs.dataset, [_scores(_trained(pooled, inputs), inputs)[0]]
        marks = _marks(real_data, list(dataset.schema.group_by_name))
        shown = dataset.take(np.random.default_rng(seed).permutation(dataset.rows("train"))[:_POINTED_IMAGES])
        lines = [(*key, *point) for key, points in marks.items() if key[0] in shown.paths for point in points]
        with TemporaryDirectory() as scratch:
            with (table := Path(scratch, "points.csv")).open("w", newline="") as file:
                csv.writer(file).writerows([("path", "concept", "x", "y"), *lines])
            for points in (None, table):
                training = plan(real_data / CUB, None, {"model": _MODEL, "seed": seed, "points": points})
                head = _trained(training, inputs := training.inputs())
                row += [_scores(head, inputs)[0], _on_the_part(inputs, marks, head)]
        found.append([*row, _on_the_part(inputs, marks, None)])
        moves.append(_faithfulness(head, inputs, seed))
    baseline, accuracy, untaught, taught_accuracy, taught, fixed = np.mean(found, axis=0)
    print(f"cub100, on the part: {untaught:.1f}% without points, and {fixed:.1f}% for the best fixed point")
    yield Check(f"cub100: accuracy (graph-cbm has {baseline:.2f})", accuracy, ">=", baseline - 0.5)
    yield Check("cub100: accuracy with points", taught_accuracy, ">=", baseline - 0.5)
    yield Check(f"cub100: on the part, after points on {_POINTED_IMAGES} images", taught, ">=", 90)
    yield _faithful("cub100", moves)


def breast(real_data: Path, seeds: int) -> Iterator[Check]:
    """Each seed holds out another third of the scans."""
    (workbook,), column = (real_data / "breast").glob("*.xlsx"), "Mask_tumor_filename"
    hits: dict[str, list[float]] = {"the centre": [], "without masks": [], "with masks": []}
    areas: dict[str, list[float]] = {"graph-cbm": [], "without masks": [], "with masks": []}
    ways = {
        "with masks": {"masks": column},
        "without masks": {"model": _MODEL},
        "graph-cbm": {"model": "graph-cbm"},
    }
    for seed in range(seeds):
        for way, flags in ways.items():
            training = plan(workbook, None, {**BREAST, **flags, "seed": seed, "calibration_folds": 0})
            inputs = training.inputs()
            dataset, held = inputs.dataset, draw_folds(inputs.dataset, 3, 0) == seed % 3
            inputs = inputs.with_splits(
                np.where(held, "test", np.where(dataset.splits == "val", "val", "train"))
            )
            head, test = _trained(training, inputs), np.flatnonzero(held)
            scores = head(head.states(inputs.features[test])).class_log_probs()[:, 1]
            areas[way].append(roc_auc_score(dataset.labels[test], scores))
            if way == "with masks":
                masks = [
                    np.asarray(decode_mask(dataset.root / name)) for name in dataset.column(column)[test]
                ]
                hits["the centre"].append(_in_masks(np.full((len(test), 1, 2), 0.5), masks))
            if way in hits:
                firsts = [dataset.schema.positions(question)[0] for question in dataset.schema.questions]
                hits[way].append(_in_masks(_peaks(head, inputs, test)[:, firsts], masks))
    print("breast, AUC:", {way: round(float(np.mean(each)), 3) for way, each in areas.items()})
    centre, untaught, taught = map(np.mean, hits.values())
    print(f"breast, in the lesion without masks: {untaught:.1f}%")
    yield Check("breast: in the lesion with masks, against the centre", float(taught), ">", float(centre))


def _in_masks(points: NDArray[np.float64], masks: list[NDArray[np.bool_]]) -> float:
    inside = [
        mask[tuple((own[:, ::-1] * np.subtract(mask.shape, 1)).round().astype(int).T)].mean()
        for own, mask in zip(points, masks, strict=True)
    ]
    return 100 * float(np.mean(inside))


_PARTS = {part.__name__: part for part in (cells, birds, breast)}


def main(
    real_data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None, seeds: int = 3
) -> None:
    conclude([check for part in parts or _PARTS for check in _PARTS[part](real_data, seeds)])


if __name__ == "__main__":
    typer.run(main)
