"""`python -m benchmarks.honesty REAL_DATA [PART]...`: whether the printed figures can be believed.

`labels` needs `pip install cleanlab`. The exit code is 1 if a target is missed.
"""

import csv
import io
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import typer
from PIL import Image, ImageEnhance, ImageOps

import gcbm_serve
from benchmarks.checks import Check, conclude
from scripts.package_models import SOURCES
from training.data import Dataset, DataSettings, load_dataset
from training.data.splitting.likeness import narrowed, near_copies, thumbnail
from training.data.splitting.views import find_views
from training.encoders import load_encoder
from training.features.embeddings import read_embeddings
from training.features.encoding import encode_pixels
from training.reports.evaluation.subject import cross_validated
from training.runs.opened import open_model
from training.runs.run import open_run
from training.settings.run import Settings

_DRAWS, _DRAWN = 50, (60, 100, 150, 250, 400)
_CHANGED = 0.05
_SUBJECTS, _VIEWS, _CLASSES = 45, 4, 3


def _source(name: str, real_data: Path) -> tuple[Dataset, dict[str, Any]]:
    data, embeddings = (real_data / path for path in SOURCES[name])
    dataset = load_dataset(data, DataSettings(), 0, need_images=False)
    return dataset, {"embeddings": embeddings, "encoder": "none", "images": dataset.root, "force": True}


def _table(dataset: Dataset, file: Path) -> Path:
    with file.open("w", newline="", encoding="utf-8") as stream:
        rows = zip(dataset.paths, dataset.labels, dataset.concepts.astype(int).tolist(), strict=True)
        body = ([path, dataset.classes[label], *concepts] for path, label, concepts in rows)
        csv.writer(stream).writerows([["path", "label", *dataset.schema.concepts], *body])
    return file


def intervals(real_data: Path, scratch: Path) -> Iterator[Check]:
    """Each draw is trained on as a user's whole data. Its model is then run on all of the test split."""
    dataset, options = _source("blood-cells-frozen", real_data)
    test, held, widths = dataset.take(dataset.rows("test")), [], []
    features = read_embeddings(options["embeddings"], test)
    options["concept_columns"] = dataset.schema.concepts
    for seed in range(_DRAWS):
        rows = np.random.default_rng(seed).permutation(dataset.rows("train"))[: _DRAWN[seed % len(_DRAWN)]]
        table = _table(dataset.take(rows), scratch / "drawn.csv")
        run = open_run(gcbm_serve.train(table, scratch / "run", seed=seed, **options))
        assert run.index.results is not None
        printed = run.index.results.figures["class_accuracy"]
        labels = np.array(run.index.classes)[run.rule(run.head.states(features)).labels]
        held.append(printed.low <= np.mean(labels == np.array(test.classes)[test.labels]) <= printed.high)
        widths.append(100 * (printed.high - printed.low))
    yield Check(
        f"Intervals that hold the accuracy ({np.mean(widths):.0f} points wide)", np.mean(held), ">=", 0.9
    )


def labels(real_data: Path, scratch: Path) -> Iterator[Check]:
    """A changed image keeps its concepts, unless those are labelled by class."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    for name in SOURCES:
        (dataset, options), rng = _source(name, real_data), np.random.default_rng(0)
        count, classes = round(_CHANGED * len(dataset)), len(dataset.classes)
        rows, given, concepts = (
            rng.permutation(len(dataset))[:count],
            dataset.labels.copy(),
            dataset.concepts.copy(),
        )
        given[rows] = (given[rows] + rng.integers(1, classes, count)) % classes
        if name == "birds":
            concepts = concepts[np.unique(dataset.labels, return_index=True)[1]][given]
        table = _table(replace(dataset, labels=given, concepts=concepts), scratch / "changed.csv")
        run = gcbm_serve.train(table, scratch / "run", concept_columns=dataset.schema.concepts, **options)
        subject = cross_validated(open_model(run), 5, None)
        probs, truth = subject.assessment.class_probs, subject.dataset.labels
        is_changed = np.isin(subject.dataset.paths, np.array(dataset.paths)[rows])
        lists = {
            "ours": [one.row for one in subject.suspects["Classes"]],
            "cleanlab's list": find_label_issues(
                truth, probs, return_indices_ranked_by="self_confidence", n_jobs=1
            ),
            "cleanlab's scores": np.argsort(get_label_quality_scores(truth, probs)),
        }
        found = {way: is_changed[listed[:count]].sum() / is_changed.sum() for way, listed in lists.items()}
        print(name, {way: f"{share:.1%} of {len(lists[way]):,} listed" for way, share in found.items()})
        yield Check(f"{name}: changed labels in the list's top 5%", found["ours"], ">=", 0.8)
        yield Check(f"{name}: the same, against cleanlab", found["ours"], ">=", max(found.values()))


def _view(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Turned by up to 20 degrees, cropped to 70 to 90%, perhaps mirrored, and 15% darker or brighter."""
    share = rng.uniform(0.7, 0.9)
    left, top = rng.uniform(0, 1 - share, 2)
    box = np.multiply((left, top, left + share, top + share), image.size * 2).astype(int).tolist()
    view = image.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC).crop(box)
    view = ImageOps.mirror(view) if rng.random() < 0.5 else view
    return ImageEnhance.Brightness(view).enhance(rng.uniform(0.85, 1.15))


def views(real_data: Path, scratch: Path) -> Iterator[Check]:
    """Classes are dealt to subjects by lot, and nothing but likeness says which images show one."""
    for name, pattern in (("wbcatt", "*.jpg"), ("cub100", "*.jpg"), ("breast", "case???.*")):
        rng, files = np.random.default_rng(1), sorted((real_data / name).rglob(pattern))
        lines, numbers = ["path,label,a,b"], iter(rng.permutation(_SUBJECTS * _VIEWS))
        for subject, at in enumerate(rng.permutation(len(files))[:_SUBJECTS]):
            for _ in range(_VIEWS):
                path = f"{name}{next(numbers)}.jpg"
                _view(Image.open(files[at]).convert("RGB"), rng).save(scratch / path, quality=90)
                lines.append(f"{path},c{(label := subject % _CLASSES)},{label % 2},{label // 2}")
        (table := scratch / "views.csv").write_text("\n".join(lines), encoding="utf-8")
        for find in (False, True):
            run = gcbm_serve.train(
                table, scratch / "run", find_views=find, concept_columns=["a", "b"], force=True, minutes=0
            )
            metrics = gcbm_serve.evaluate(run, folds=5)
            both = [one["figures"]["class_accuracy"] for one in (metrics, metrics["cross_validation"])]
            print(name, f"find_views={find}:", *(f"{one['value']:.1%} from {one['low']:.1%}" for one in both))
        yield Check(
            f"{name}: the higher lower end, against chance",
            max(one["low"] for one in both),
            "<=",
            1 / _CLASSES,
        )


def copies(real_data: Path, scratch: Path) -> Iterator[Check]:
    """The large sets are mixtures of two real images each."""
    dataset, options = _source("blood-cells-frozen", real_data)
    features, rng = (
        read_embeddings(options["embeddings"], dataset).astype(np.float32),
        np.random.default_rng(0),
    )
    encoder = load_encoder(Settings().encoder or "")
    pixels = np.stack([encoder.preprocessing(file) for file in dataset.files()[:64]])
    encoding = _seconds(lambda: [encode_pixels(some, encoder, 0) for some in np.split(pixels, 8)]) / len(
        pixels
    )
    start = time.perf_counter()
    small = np.stack([thumbnail([narrowed(Image.open(file).convert("RGB"))]) for file in dataset.files()])
    reading, each = (time.perf_counter() - start) / len(dataset), {}
    for size in (10_000, 100_000):
        one, other = rng.integers(len(dataset), size=(2, size))
        mixed, many = ((small[one] // 2 + small[other] // 2), (features[one] + features[other]) / 2)
        rows = replace(dataset.take(one), related=None)
        both = _seconds(lambda: near_copies(list(mixed))), _seconds(lambda: find_views(rows, many))  # noqa: B023
        each[size] = sum(both) / size
        print(f"{size:,} images: {both[0]:.1f} s for near copies, {both[1]:.1f} s for views")
    yield Check(
        "The search at 100,000 images, with decoding, over encoding",
        (each[100_000] + reading) / encoding,
        "<",
        0.1,
    )
    yield Check("Its time for an image at 100,000 over that at 10,000", each[100_000] / each[10_000], "<=", 2)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


PARTS = {part.__name__: part for part in (intervals, labels, views, copies)}


def main(
    real_data: Path, parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None
) -> None:
    checks: list[Check] = []
    for name in parts or PARTS:
        with TemporaryDirectory() as scratch, redirect_stderr(io.StringIO()):
            checks += PARTS[name](real_data.resolve(), Path(scratch))
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
