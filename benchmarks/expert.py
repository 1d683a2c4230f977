"""`python -m benchmarks.expert REAL_DATA [PART]...`: what an expert's knowledge is worth to a model.

The exit code is 1 if a target is missed.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from PIL import Image, ImageDraw, ImageFilter

import gcbm_serve
from benchmarks.checks import Check, conclude
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.inference.similar import STATES_FILE, TrainingImages, write_training_images
from gcbm_serve.records.contract import Array
from scripts.package_models import SOURCES
from training.data import SPLITS, Dataset, DataSettings, load_dataset
from training.encoders import load_encoder
from training.features.embeddings import read_embeddings
from training.features.encoding import encode_files
from training.metrics.probe import baselines
from training.reports.evaluation.subject import cross_validated
from training.runs.opened import open_model
from training.runs.run import open_run
from training.settings.run import Settings

_SEEDS = range(3)
_QUIETLY: dict[str, Any] = {"encoder": "none", "force": True, "find_views": False}


def _source(name: str, real_data: Path) -> tuple[Dataset, Array]:
    data, embeddings = (real_data / path for path in SOURCES[name])
    dataset = load_dataset(data, DataSettings(), 0, need_images=False)
    return dataset, read_embeddings(embeddings, dataset)


def _frame(dataset: Dataset) -> pd.DataFrame:
    """Without paths, as it goes with an array of embeddings."""
    columns: dict[str, Any] = {"label": np.array(dataset.classes)[dataset.labels], "split": dataset.splits}
    for question in dataset.schema.questions:
        values = dataset.concepts[:, dataset.schema.positions(question)]
        if question.exclusive:
            columns[question.name] = [question.concepts[at].split("::")[1] for at in values.argmax(1)]
        else:
            columns |= dict(zip(question.concepts, values.T.astype(int), strict=True))
    return pd.DataFrame(columns)


def _trained(frame: pd.DataFrame, features: Array, out: Path, **settings: Any) -> Path:
    names = {name.partition("::")[0] for name in frame.columns} - {"label", "split", "case"}
    settings = {"concept_columns": sorted(names), **_QUIETLY, **settings}
    return gcbm_serve.train(frame, out, embeddings=features, **settings)


def _labels(run: Path, features: Array) -> Array:
    opened = open_run(run)
    return np.array(opened.index.classes)[opened.rule(opened.head.states(features)).labels]


def _accuracy(run: Path) -> float:
    return open_run(run).index.metrics["class_accuracy"] or 0


def _encoded(files: list[Path]) -> Array:
    return encode_files(files, load_encoder(str(Settings().encoder)), grid=0)


def _stained(file: Path, folder: Path, seed: int) -> Path:
    """A green cast, and a few blots."""
    image, rng = Image.open(file).convert("RGB"), np.random.default_rng(seed)
    mask = Image.new("L", image.size, 50)
    for x, y, radius in rng.uniform([0, 0, 15], [*image.size, 40], (5, 3)):
        ImageDraw.Draw(mask).ellipse((x - radius, y - radius, x + radius, y + radius), fill=130)
    image.paste((60, 160, 70), mask=mask.filter(ImageFilter.GaussianBlur(5)))
    image.save(stained := folder / f"{seed}.png")
    return stained


def shortcut(real_data: Path, scratch: Path) -> Iterator[Check]:
    """In training, a stain goes with the monocytes. Half of all test images have it, whatever their class."""
    dataset, features = _source("blood-cells-frozen", real_data)
    shuffled = (np.random.default_rng(0).permutation(dataset.rows(split)) for split in SPLITS)
    rows = np.concatenate([rows[:size] for rows, size in zip(shuffled, (1600, 200, 600), strict=True)])
    dataset, clean = dataset.take(rows), features[rows]
    frame, chance, files = _frame(dataset), np.random.default_rng(1).random(len(rows)), dataset.files()
    is_test, goes_with = dataset.splits == "test", (frame["label"] == "Monocyte").to_numpy()
    unspoilt = _accuracy(_trained(frame, clean, scratch / "clean"))
    for among_own, among_others in ((0.9, 0.02), (0.97, 0.005), (1, 0)):
        has = chance < np.where(is_test, 0.5, np.where(goes_with, among_own, among_others))
        features = clean.copy()
        features[has] = _encoded([_stained(files[row], scratch, int(row)) for row in np.flatnonzero(has)])
        run = _trained(frame.assign(stain=has), features, scratch / "run")
        rules = pd.DataFrame({"concept": ["stain"], "rule": ["ignored"]})
        misled = _accuracy(run)
        mended = _accuracy(gcbm_serve.edit(run, scratch / "edited", rules=rules, force=True))
        name = f"stain on {among_own:.0%} of the class and {among_others:.1%} of others"
        print(f"{name}: {unspoilt:.1%} without it, {misled:.1%} with it, {mended:.1%} ignoring it")
        yield Check(f"{name}: won back", (mended - misled) / (unspoilt - misled), ">=", 0.8)


def classes(real_data: Path, scratch: Path) -> Iterator[Check]:
    """Ten of the birds are left out of training, and then added from their concepts."""
    dataset, features = _source("birds", real_data)
    frame, found = _frame(dataset), []
    truth, test = frame["label"].to_numpy(), dataset.splits == "test"
    for seed in _SEEDS:
        rng = np.random.default_rng(seed)
        is_new = np.isin(dataset.labels, rng.choice(len(dataset.classes), 10, replace=False))
        run = _trained(frame[~is_new], features[~is_new], scratch / "run", balance=0)
        described = frame[is_new].drop(columns="split").drop_duplicates()
        edited = gcbm_serve.edit(run, scratch / "edited", add_class=described, force=True)
        before, after = (_labels(model, features) == truth for model in (run, edited))
        figures = {
            "described": after[test & is_new].mean(),
            "loss": (before[test & ~is_new].mean() - after[test & ~is_new].mean()),
        }
        for images in (1, 5):
            own = (np.flatnonzero((dataset.labels == label) & ~test) for label in set(dataset.labels[is_new]))
            taught = np.concatenate(
                [np.flatnonzero(~is_new & ~test), *(rng.choice(rows, images, replace=False) for rows in own)]
            )
            probs = baselines(dataset, features, taught, np.flatnonzero(test & is_new))["linear_probe"]
            figures[f"probe, {images} each"] = np.mean(probs.argmax(1) == dataset.labels[test & is_new])
        found.append(figures)
    print((mean := pd.DataFrame(found)).round(4))
    yield Check("the ten, among all 100 classes", mean["described"].mean(), ">=", 0.6)
    yield Check("what the other 90 lose", mean["loss"].mean(), "<=", 0.01)


def views(real_data: Path, scratch: Path) -> Iterator[Check]:
    """A simulated case is two photos of one species. Both models learn from the same photos."""
    dataset, features = _source("birds", real_data)
    frame = _frame(dataset)
    kind = frame["label"] + frame["split"]
    cases = frame.assign(case=kind + (frame.groupby(kind).cumcount() // 2).astype(str))
    one = _accuracy(_trained(frame, features, scratch / "one"))
    two = _accuracy(_trained(cases, features, scratch / "two", case_column="case"))
    print(f"Accuracy is {one:.2%} from one view, and {two:.2%} from two.")
    yield Check("accuracy from two views", two, ">", one)


def grades(real_data: Path, scratch: Path) -> Iterator[Check]:
    """BrEaST's BI-RADS, from 2 to 5 in six grades: as a concept, and as the class. Five folds a seed."""
    frame = pd.read_excel(next((folder := real_data / "breast").glob("*.xlsx")), dtype=str)
    frame, order = frame[frame["Classification"] != "normal"], ["2", "3", "4a", "4b", "4c", "5"]
    shared: dict[str, Any] = {"images": folder, "roi": "Mask_tumor_filename", "force": True, "minutes": 0}
    for role, label, concepts in (("concept", "Classification", ["BIRADS"]), ("class", "BIRADS", [])):
        errors = np.zeros((len(_SEEDS), 2))
        for seed, is_ordered in np.ndindex(errors.shape):
            columns = {"label_column": label, "concept_columns": ["Shape", "Echogenicity", "Halo", *concepts]}
            how = {"ordered_columns": ["BIRADS"] * is_ordered, "seed": seed, **columns, **shared}
            subject = cross_validated(open_model(gcbm_serve.train(frame, scratch / "run", **how)), 5, None)
            names, given = subject.model.classes, subject.assessment.labels
            if concepts:
                positions = subject.model.positions(group := subject.model.group_by_name["BIRADS"])
                names, given = group.concepts, subject.answers.concept_probs[:, positions].argmax(1)
            steps = [order.index(names[at].removeprefix("BIRADS::")) for at in given]
            truth = [order.index(cell) for cell in subject.dataset.column("BIRADS")]
            errors[seed, is_ordered] = np.abs(np.subtract(steps, truth)).mean()
        print(
            f"Mean error of the grade as a {role}, unordered and ordered:",
            errors.round(3).tolist(),
            flush=True,
        )
        yield Check(f"mean error of an ordered {role}", errors[:, 1].mean(), "<", errors[:, 0].mean())


def similar(real_data: Path, scratch: Path) -> Iterator[Check]:
    """100,000 states are blends of real ones."""
    dataset, features = _source("blood-cells-frozen", real_data)
    head, rng, count = open_run("blood-cells-frozen").head, np.random.default_rng(0), 100_000
    real, _, asked = (head.states(features[dataset.rows(split)]) for split in SPLITS)
    states = 0.7 * real[rng.integers(len(real), size=count)] + 0.3 * real[rng.integers(len(real), size=count)]
    write_training_images(scratch, states, [*map(str, range(count))], ["a"] * count, [])
    bundle, model = open_bundle("blood-cells-frozen"), gcbm_serve.Predictor.load("blood-cells-frozen", "cpu")
    images = TrainingImages(
        replace(
            bundle, folder=scratch, manifest=bundle.manifest.model_copy(update={"files": {STATES_FILE: ""}})
        )
    )
    model.explainer.training_images = lambda: images  # type: ignore[assignment]
    seconds = np.zeros((40, 2))
    for row, column in np.ndindex(seconds.shape):
        start = time.perf_counter()
        model.predict(dataset.files()[row], similar=5 * column)
        seconds[row, column] = time.perf_counter() - start
    plain, asking = np.median(seconds, 0)
    centred = states - states.mean(0)
    exact = (centred @ (asked[:200] - states.mean(0)).T / np.linalg.norm(centred, axis=1)[:, None]).argmax(0)
    nearest = np.array([int(found[0].path) for found in images.nearest(asked[:200], 1)])
    print(f"A prediction takes {1000 * plain:.0f} ms, and {1000 * asking:.0f} ms with five similar cases.")
    yield Check("what similar=5 adds to a prediction", asking / plain - 1, "<=", 0.1)
    yield Check("the nearest of all is the first", np.mean(nearest == exact), ">=", 0.95)


PARTS: dict[str, Callable[[Path, Path], Iterator[Check]]] = {
    part.__name__: part for part in (shortcut, classes, views, grades, similar)
}


def main(real_data: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    checks: list[Check] = []
    for name in parts or PARTS:
        with TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
            checks += PARTS[name](real_data, Path(scratch))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
