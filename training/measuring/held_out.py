"""Which images a model may be tested on, and which it may be calibrated on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.system.terminal import notice
from training.data import Dataset, Split
from training.data.duplicates import identical_files
from training.data.listing import Entry
from training.data.splitting.splits import assign_splits
from training.measuring.opened import OpenedModel
from training.measuring.own_data import own_names
from training.run import Run


def testing_images(dataset: Dataset, data: Path, *models: OpenedModel) -> Dataset:
    """In a run's own data, its test split. In any other, the test split or all. Never what a run saw."""
    names = [own_names(model.run, dataset, data) for model in models]
    owners = [
        (model.run, own) for model, own in zip(models, names, strict=True) if model.run and own is not None
    ]
    has_splits = bool((dataset.splits != "").any())
    if owners:
        chosen = np.logical_or.reduce([np.isin(own, run.splits()["test"]) for run, own in owners])
        if not chosen.any():
            raise DataError("The run has no test split. Give a table of test images as DATA.")
    else:
        chosen = dataset.splits == ("test" if has_splits else "")
        if not chosen.any():
            raise DataError("The data has splits, but no test split. Give a table of test images as DATA.")
    rows = np.flatnonzero(chosen)
    for model, own in zip(models, names, strict=True):
        if model.run and own is not None:
            splits = model.run.splits()
            seen = np.isin(own[rows], splits["train"] + splits["val"])
        else:
            seen = _copies(dataset.take(rows), model.run, "train", "val")
        if seen.all():
            raise DataError(
                f"{model.name} was trained on every one of these images, so none is left to test on."
            )
        if seen.any():
            notice(f"Left out {seen.sum():,} of {len(rows):,} images, which {model.name} was trained on.")
        elif not has_splits and own is None:
            notice(f"The data has no splits. Any training image in it flatters {model.name}.")
        rows = rows[~seen]
    return dataset.take(rows)


def calibration_images(dataset: Dataset, data: Path, model: OpenedModel) -> tuple[Dataset, Dataset]:
    """The data's training images, if it tells them, and its validation images. No test image is in either."""
    own = own_names(model.run, dataset, data)
    if model.run and own is not None:
        dataset, splits = _relabelled(dataset, own, model.run), model.run.splits()
        train, held_out = (np.isin(own, splits[split]) for split in ("train", "val"))
    else:
        knows_splits = model.run is not None and model.run.index.data is not None
        if not knows_splits and "train" in dataset.splits and "val" not in dataset.splits:
            dataset = _with_drawn_validation(dataset, model)
        train = dataset.splits == "train"
        held_out = dataset.splits == "val" if "val" in dataset.splits else dataset.splits != "test"
        used = held_out & _copies(dataset, model.run, "train", "test")
        if used.any():
            notice(
                f"Left out {used.sum():,} of {held_out.sum():,} images, which the model trains or tests on."
            )
        elif "val" not in dataset.splits:
            notice(
                "The data has no validation split, so all but a test split is used. "
                f"Any image that {model.name} was trained on makes it too sure of itself."
            )
        held_out &= ~used
    if held_out.sum() < 2:
        raise DataError(
            f"{data} has too few images that {model.name} is neither trained nor tested on. "
            "Give a table of other labelled images."
        )
    return dataset.take(np.flatnonzero(train & ~held_out)), dataset.take(np.flatnonzero(held_out))


def _copies(dataset: Dataset, run: Run | None, *splits: Split) -> NDArray[np.bool_]:
    """Which images of other data the run has in `splits`, under whatever name."""
    if run is None or run.index.data is None:
        return np.zeros(len(dataset), bool)
    listed = run.splits()
    paths = {path for split in splits for path in listed[split]}
    files = [
        str(file.resolve()) for file in (*dataset.files(), *(run.index.data.images / path for path in paths))
    ]
    among = np.zeros(len(files), bool)
    for same in identical_files(Path(), files):
        among[same] = max(same) >= len(dataset)
    # The run keeps the hashes of corrected images, whose files may have been moved or replaced.
    if hashes := {one.sha256 for one in run.corrections() if one.sha256 and one.path in paths}:
        among[: len(dataset)] |= [sha256_if_any(file) in hashes for file in dataset.files()]
    return among[: len(dataset)]


def _relabelled(dataset: Dataset, names: NDArray[np.str_], run: Run) -> Dataset:
    """With the classes that the run's corrections gave."""
    position = {name: at for at, name in enumerate(dataset.classes)}
    corrected = {one.path: position[one.label] for one in run.corrections() if one.label in position}
    labels = [corrected.get(name, label) for name, label in zip(names, dataset.labels, strict=True)]
    return replace(dataset, labels=np.array(labels, np.int64))


def _with_drawn_validation(dataset: Dataset, model: OpenedModel) -> Dataset:
    """Draw the splits that the data lacks, as training did if this is the model's own data."""
    notice(
        "The data has no validation split, so one is drawn from its training split, as training draws it. "
        f"If {model.name} was trained on other splits of these images, this makes it too sure of itself."
    )
    rows = zip(dataset.paths, dataset.labels.tolist(), dataset.splits.tolist(), strict=True)
    entries = [Entry("", path, dataset.classes[label], split) for path, label, split in rows]
    ties = identical_files(dataset.root, dataset.paths)
    splits = assign_splits(entries, ties, model.settings.data, model.settings.seed)
    return replace(dataset, splits=np.array(splits, "U5"))
