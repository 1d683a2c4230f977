"""Which images a model may be tested, calibrated, tuned or checked on. Only the first uses the test split."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.system.terminal import notice
from training.data import SPLITS, Dataset, ImageFile, Split, load_dataset, read_for_model
from training.data.records.listing import ConceptLabels, Entry
from training.data.splitting.duplicates import identical_files
from training.data.splitting.splits import assign_splits
from training.runs.opened import OpenedModel
from training.runs.run import Run
from training.settings.data import holds_embeddings

_LEAST_SHARE = 0.9  # Of the run's images. A few may have been weeded out since.
_COMPARED = 32


def testing_images(dataset: Dataset, *models: OpenedModel) -> Dataset:
    """In a run's own data, its test split. In any other, the test split or all. Never what a run saw."""
    names = [_own_names(model, dataset) for model in models]
    owners = [(one.run, own) for one, own in zip(models, names, strict=True) if one.run and own is not None]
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


def calibration_images(model: OpenedModel) -> tuple[Dataset, Dataset]:
    """The data's training images, if it tells them, and its validation images. No test image is in either."""
    dataset = model.read()
    own = _own_names(model, dataset)
    if model.run and own is not None:
        dataset, splits = _relabelled(dataset, own, model.run), model.run.splits()
        train, held_out = (np.isin(own, splits[split]) for split in ("train", "val"))
    else:
        knows_splits = model.run is not None and model.run.index.data is not None
        if not knows_splits and "train" in dataset.splits and "val" not in dataset.splits:
            dataset = _with_drawn_validation(dataset, model)
        train = dataset.splits == "train"
        held_out = dataset.splits == "val" if "val" in dataset.splits else dataset.splits != "test"
        learned: list[Split] = ["train", "val"] if model.settings.learn_from_validation else ["train"]
        used = held_out & _copies(dataset, model.run, *learned, "test")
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
            f"{model.data} has too few images that {model.name} is neither trained nor tested on. "
            "Give a table of other labelled images."
        )
    return dataset.take(np.flatnonzero(train & ~held_out)), dataset.take(np.flatnonzero(held_out))


def holds_nothing_out(model: OpenedModel) -> bool:
    """Whether this is the model's own data, and it learned from the validation split too."""
    calibration = model.description.calibration
    if not (model.settings.learn_from_validation and calibration.evidence.labels):
        return False
    dataset = model.read()
    if model.run:
        return _own_names(model, dataset) is not None or bool(_copies(dataset, model.run, *SPLITS).all())
    # A bundle that has left its run knows only how many images of each class it learned from.
    labels = dataset.labels[_drawn_splits(dataset, model) != "test"]
    return np.array_equal(np.sort(labels), np.sort(calibration.evidence.labels.unpack()))


def checking_files(run: Run, root: Path) -> tuple[list[ImageFile], list[ImageFile]]:
    """What the model sees of the validation and the training split, each shuffled. A packaged one has none.

    Regions come from the run's table, which is looked for in `root` too. Without it, there are none.
    """
    files: dict[str, list[ImageFile]] = {s: [root / path for path in run.splits()[s]] for s in SPLITS}
    if run.index.settings.data.roi:
        if (dataset := _with_regions(run, root)) is None:
            return [], []
        files = {split: dataset.take(dataset.rows(split)).images() for split in SPLITS}
    rng = np.random.default_rng(0)
    validation, training = ([files[s][at] for at in rng.permutation(len(files[s]))] for s in ("val", "train"))
    return validation, training


def tuning_images(run: Run, source: Path, images: Path | None) -> Dataset:
    """The run's data, with the splits and corrections that it was trained with."""
    index = run.index
    changes = {"images": images or index.settings.data.images, "add": (), "splits_from": None}
    settings = index.settings.data.model_copy(update=changes)
    if index.data and not run.corrections():
        dataset = read_for_model(source, settings.model_copy(update={"concepts": None}), index.classes, index)
        split_of = {path: split for split, paths in run.splits().items() for path in paths}
        return replace(dataset, splits=np.array([split_of.get(path, "") for path in dataset.paths]))
    # As training read it: with the run's corrections, or for a packaged model with the splits of its seed.
    previous_run = run.previous_run() if index.data else None
    dataset = load_dataset(
        source, settings, index.settings.seed, need_images=False, previous_run=previous_run, is_settled=True
    )
    if settings.concepts:  # Training may have dropped some.
        labels = ConceptLabels(dataset.schema, dataset.concepts).aligned(index)
        dataset = replace(dataset, schema=index, concepts=labels.values)
    if (dataset.classes, dataset.schema.concepts) != (index.classes, index.concepts):
        raise DataError(
            f"{source} has other classes or concepts than {run.folder.name} was trained on. "
            "Give the data that it was trained on, or for a packaged model only --images."
        )
    return dataset


def _with_regions(run: Run, root: Path) -> Dataset | None:
    for table in (run.index.data.source, root / run.index.data.source.name) if run.index.data else ():
        with suppress(DataError):
            return tuning_images(run, table, root)
    return None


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
    return replace(dataset, splits=_drawn_splits(dataset, model))


def _drawn_splits(dataset: Dataset, model: OpenedModel) -> NDArray[np.str_]:
    rows = zip(dataset.paths, dataset.labels.tolist(), dataset.splits.tolist(), strict=True)
    entries = [Entry("", path, dataset.classes[label], split) for path, label, split in rows]
    ties = identical_files(dataset.root, dataset.paths)
    return np.array(assign_splits(entries, ties, model.settings.data, model.settings.seed), "U5")


def _own_names(model: OpenedModel, dataset: Dataset) -> NDArray[np.str_] | None:
    """What the run called each image, or "" for a new one. None unless this is its data, moved or not."""
    run, data = model.run, model.data
    if run is None or run.index.data is None:
        return None
    if run.was_trained_on(data):
        return np.array(dataset.paths)
    if holds_embeddings(data):  # Its rows have numbers for names, and it gives its own splits.
        return None
    origin = run.index.data.images
    listed = {_below(origin, path): path for paths in run.splits().values() for path in paths}
    names = [listed.get(_below(dataset.root, path), "") for path in dataset.paths]
    expected = set(listed.values()) - {one.path for one in run.corrections()}
    shared = [(name, file) for name, file in zip(names, dataset.files(), strict=True) if name]
    if not shared:
        return None
    complete = len(expected.intersection(names)) >= _LEAST_SHARE * len(expected)
    sample = shared[:: max(1, len(shared) // _COMPARED)]
    originals = {file: sha256 for name, file in sample if (sha256 := sha256_if_any(origin / name))}
    if originals:  # Other data may have a 001.jpg too. While the originals last, their content tells.
        is_copy = all(names) and all(sha256_if_any(file) == sha256 for file, sha256 in originals.items())
        return np.array(names) if complete and is_copy else None
    gone = f"The images of {run.folder} are no longer in {origin}."
    if not complete:
        notice(f"{gone} Nothing can tell whether the {len(shared):,} of the same names in {data} are those.")
        return None
    notice(f"{gone} {data} has the same names, so it is taken for that data, and the run's splits hold.")
    return np.array(names)


def _below(root: Path, path: str) -> str:
    return path.removeprefix(f"{root.as_posix()}/")
