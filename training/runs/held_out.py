"""Which images a model may be tested, calibrated, tuned or checked on. Its ledger says what it has seen."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.system.terminal import notice
from training.data import SPLITS, Dataset, DataSettings, ImageFile, Ledger, load_dataset, read_for_model
from training.data.records.listing import ConceptLabels, Entry, rows_by
from training.data.splitting.ledger import Recognised
from training.data.splitting.splits import assign_splits
from training.runs.opened import OpenedModel
from training.runs.run import Run
from training.settings.data import holds_embeddings

_MOSTLY = 0.9  # Of a model's own data, a few rows may have been skipped as bad, or added since.


class CalibrationImages(NamedTuple):
    train: Dataset
    """The data's training images, if it tells them."""
    held_out: Dataset
    is_own: bool
    """Whether this is the data that the model was trained on."""


def testing_images(dataset: Dataset, *models: OpenedModel) -> Dataset:
    """In a model's own data, its test split. In any other, the test split or all. Never what a model saw."""
    found = []
    for model in models:
        found.append(_recognised(model, dataset))
        dataset = found[-1].dataset
    owned = [
        one.uses == "test"
        for one, model in zip(found, models, strict=True)
        if model.on_own_data or (_is_own(one, model) and "test" in one.uses)
    ]
    has_splits = bool((dataset.splits != "").any())
    chosen = np.logical_or.reduce(owned) if owned else dataset.splits == ("test" if has_splits else "")
    if not chosen.any():
        lacking = "The run has no test split" if owned else "The data has splits, but no test split"
        raise DataError(f"{lacking}. Give a table of test images as DATA.")
    for model, one in zip(models, found, strict=True):
        seen = chosen & ~np.isin(one.uses, ("test", ""))
        related = chosen & (one.uses == "") & ~np.isin(one.kin, ("test", "", "left out"))
        if not (chosen & ~seen & ~related).any():
            raise DataError(
                f"{model.name} was trained or calibrated on every one of these images, or on others of their "
                f"groups, so none is left to test on.{_if_namesakes(dataset, related)}"
            )
        _tell_left_out(seen, chosen, f"which {model.name} was trained or calibrated on")
        why = f"as {model.name} has seen copies of them, or others of their groups"
        _tell_left_out(related, chosen, why, _if_namesakes(dataset, related))
        if _is_blind(model) and not (has_splits or owned):
            notice(f"The data has no splits. Any training image in it flatters {model.name}.")
        elif model.run is None and model.settings.data.group_by and (chosen & (one.kin == "")).any():
            notice(
                f"Away from its run, {model.name} knows its images but not its groups' names. "
                "Any other image of a group that it was trained on flatters it."
            )
        chosen &= ~seen & ~related
    return dataset.take(np.flatnonzero(chosen))


def calibration_images(dataset: Dataset, model: OpenedModel) -> CalibrationImages | None:
    """No test image is among them. None if the data is the model's own, and it learned from all the rest."""
    found, learned_all = _recognised(model, dataset), model.settings.learn_from_validation
    dataset, is_own = found.dataset, _is_own(found, model)
    if is_own or (_is_blind(model) and learned_all and _has_the_same_classes(dataset, model)):
        if learned_all:
            return None
        dataset, train, held_out = _relabelled(found, model.run), found.uses == "train", found.uses == "val"
    else:
        if _is_blind(model) and "train" in dataset.splits and "val" not in dataset.splits:
            notice(
                "The data has no validation split, so one is drawn from its training split, as in training. "
                f"If {model.name} was trained on other splits of these images, it gets too sure of itself."
            )
            dataset = replace(dataset, splits=_drawn_splits(dataset, model))
        train = dataset.splits == "train"
        held_out = dataset.splits == "val" if "val" in dataset.splits else dataset.splits != "test"
        used = held_out & np.isin(found.kin, ("train", "test", *["val"] * learned_all))
        _tell_left_out(used, held_out, "which the model trains or tests on", _if_namesakes(dataset, used))
        if _is_blind(model) and "val" not in dataset.splits:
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
    train, held_out = (np.flatnonzero(rows) for rows in (train & ~held_out, held_out))
    return CalibrationImages(dataset.take(train), dataset.take(held_out), is_own)


def training_images(run: Run, source: Path, images: Path | None) -> Dataset:
    """The run's data, with the splits, groups and corrections that it was trained with."""
    index = run.index
    changes = {"images": images or index.settings.data.images, "add": (), "splits_from": None}
    settings = index.settings.data.model_copy(update=changes)
    if run.ledger and not run.corrections():
        dataset = read_for_model(source, settings.model_copy(update={"concepts": None}), index.classes, index)
    else:
        dataset = _loaded_as_trained(run, source, settings)
    dataset = replace(dataset, ordered_classes=index.ordered_classes)
    if run.ledger is None:
        return dataset
    found = run.ledger.recognise(dataset, run.was_trained_on(source))
    known = np.flatnonzero(np.isin(found.uses, SPLITS))
    if not len(known):
        raise DataError(f"{source} is not the data that {run.folder.name} was trained on.")
    return replace(found.dataset.take(known), splits=found.uses[known].astype("U5"))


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


def _recognised(model: OpenedModel, dataset: Dataset) -> Recognised:
    # In a file of embeddings the rows have numbers for names, so only its path tells whose it is.
    is_known = model.ledger and (model.on_own_data or not holds_embeddings(model.data))
    ledger = model.ledger if model.ledger and is_known else Ledger(images=())
    return ledger.recognise(dataset, model.on_own_data)


def _is_own(found: Recognised, model: OpenedModel) -> bool:
    return model.on_own_data or bool("train" in found.uses and np.mean(found.uses != "") >= _MOSTLY)


def _is_blind(model: OpenedModel) -> bool:
    """Whether nothing can tell its images from others."""
    return model.ledger is None or not any(one.sha256 and one.use == "train" for one in model.ledger.images)


def _tell_left_out(some: NDArray[np.bool_], among: NDArray[np.bool_], why: str, advice: str = "") -> None:
    if some.any():
        notice(f"Left out {some.sum():,} of {among.sum():,} images, {why}.{advice}")


def _if_namesakes(dataset: Dataset, related: NDArray[np.bool_]) -> str:
    if not (dataset.group_by and related.any()):
        return ""
    return f" If these are other groups with the same names, rename the column {dataset.group_by!r}."


def _has_the_same_classes(dataset: Dataset, model: OpenedModel) -> bool:
    """Whether training would learn from as many images of each class as the model did."""
    labels, own = dataset.labels[_drawn_splits(dataset, model) != "test"], model.description.calibration
    return own.evidence.labels is not None and np.array_equal(
        np.sort(labels), np.sort(own.evidence.labels.unpack())
    )


def _drawn_splits(dataset: Dataset, model: OpenedModel) -> NDArray[np.str_]:
    rows = zip(dataset.paths, dataset.labels.tolist(), dataset.splits.tolist(), strict=True)
    entries = [Entry("", path, dataset.classes[label], split) for path, label, split in rows]
    ties = rows_by((dataset.units() + 1).tolist())
    return np.array(assign_splits(entries, ties, model.settings.data, model.settings.seed), "U5")


def _relabelled(found: Recognised, run: Run | None) -> Dataset:
    """With the classes that the run's corrections gave."""
    dataset, corrections = found.dataset, run.corrections() if run else ()
    position = {name: at for at, name in enumerate(dataset.classes)}
    corrected = {one.path: position[one.label] for one in corrections if one.label in position}
    labels = [corrected.get(name, label) for name, label in zip(found.names, dataset.labels, strict=True)]
    return replace(dataset, labels=np.array(labels, np.int64))


def _loaded_as_trained(run: Run, source: Path, settings: DataSettings) -> Dataset:
    """With the run's corrections, or for a packaged model with the splits of its seed."""
    index, previous_run = run.index, run.previous_run() if run.ledger else None
    dataset = load_dataset(
        source, settings, index.settings.seed, need_images=False, previous_run=previous_run, is_settled=True
    )
    if settings.concepts:  # Training may have dropped some.
        labels = ConceptLabels(dataset.schema, dataset.concepts).aligned(index)
        dataset = replace(dataset, schema=index, concepts=labels.values)
    if (dataset.classes, dataset.schema.concepts) != (index.trained_classes, index.concepts):
        raise DataError(
            f"{source} has other classes or concepts than {run.folder.name} was trained on. "
            "Give the data that it was trained on, or for a packaged model only --images."
        )
    return replace(dataset, classes=index.classes)


def _with_regions(run: Run, root: Path) -> Dataset | None:
    for table in (run.index.data.source, root / run.index.data.source.name) if run.index.data else ():
        with suppress(DataError):
            return training_images(run, table, root)
    return None
