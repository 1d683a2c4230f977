"""Which images a model is tested on."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.manifest import ModelDescription
from gcbm_serve.terminal import notice
from training.data import Dataset, DataSettings, read_for_model
from training.run import Run


def is_own_data(data: Path, run: Run | None) -> bool:
    return bool(run and run.index.data and data.resolve() == run.index.data.source.resolve())


def read_test_images(data: Path, images: Path | None, model: ModelDescription, run: Run | None) -> Dataset:
    """In the run's own data, its test split. In any other, the test split or all, less what the run saw."""
    if run and is_own_data(data, run):
        own = run.index.settings.data
        settings = own.model_copy(update={"images": images or own.images, "concepts": None})
        dataset = read_for_model(data, settings, model.classes, model)
        rows = np.flatnonzero(np.isin(dataset.paths, run.splits()["test"]))
        if not len(rows):
            raise DataError("The run has no test split. Give a table of test images as DATA.")
        return dataset.take(rows)

    dataset = _read_other(data, images, model, run)
    has_splits = bool((dataset.splits != "").any())
    if has_splits:
        dataset = dataset.take(dataset.rows("test"))
        if not len(dataset):
            raise DataError("The data has splits, but no test split. Give a table of test images as DATA.")
    seen = _seen(dataset, run)
    if seen.all():
        raise DataError("The model was trained on every one of these images, so none is left to test on.")
    if seen.any():
        notice(f"Left out {seen.sum():,} of {len(dataset):,} images, which the model was trained on.")
    elif not has_splits:
        notice("The data has no splits, so all of it is used. Any training image in it flatters the model.")
    return dataset.take(np.flatnonzero(~seen))


def _read_other(data: Path, images: Path | None, model: ModelDescription, run: Run | None) -> Dataset:
    """Read as the run's own table was, if that fits, and otherwise by what the data itself shows."""
    if run:
        columns = run.index.settings.data.model_dump(exclude={"images", "concepts", "group_by", "skip_bad"})
        with suppress(DataError):
            return read_for_model(data, DataSettings(images=images, **columns), model.classes, model)
    return read_for_model(data, DataSettings(images=images), model.classes, model)


def _seen(dataset: Dataset, run: Run | None) -> np.typing.NDArray[np.bool_]:
    if run is None or run.index.data is None:
        return np.zeros(len(dataset), bool)
    splits, root = run.splits(), run.index.data.images
    files = {(root / path).resolve() for path in (*splits["train"], *splits["val"])}
    return np.array([file.resolve() in files for file in dataset.files()])
