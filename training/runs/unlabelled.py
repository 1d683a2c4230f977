"""A folder of images without labels, as a dataset for a run."""

from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.images.decoding import decode_picture
from gcbm_serve.images.formats import image_files
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.unpacking import as_folder
from training.data import Dataset
from training.data.splitting.duplicates import identical_files
from training.runs.run import Run


def unlabelled_images(run: Run, folder: Path, but: Dataset | None = None, most: int | None = None) -> Dataset:
    """In random order, and in no split. Copies of the images of `but`, its test split too, are left out."""
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder of images.")
    if run.index.settings.data.roi:
        raise DataError(f"This model was trained on regions, and the images in {folder} come without any.")
    folder = as_folder(folder)
    paths = np.random.default_rng(0).permutation(image_files(folder)).tolist()
    known = [str(file.absolute()) for file in but.files()] if but else []
    same = identical_files(folder, [*known, *paths])
    copies = {row - len(known) for rows in same for row in sorted(rows)[1:]}
    own = {Path(name).resolve() for name in known}
    read = run.index.preprocessing.picture if run.index.preprocessing else decode_picture
    kept, faults = list[str](), []
    for at, path in enumerate(paths):
        if at not in copies and len(kept) != most and (folder / path).resolve() not in own:
            try:
                read(folder / path)
                kept.append(path)
            except ImageError as error:
                faults.append(error)
    if faults:
        notice(f"Left out {len(faults):,} images of {folder}. {faults[0]}")
    if not kept:
        raise DataError(
            f"{folder} holds no image that can be read{' and is not in the data' if but else ''}."
        )
    return Dataset(
        root=folder,
        paths=tuple(kept),
        classes=run.index.classes,
        labels=np.zeros(len(kept), np.int64),
        schema=run.index,
        concepts=np.full((len(kept), len(run.index.concepts)), np.nan, np.float32),
        splits=np.full(len(kept), "", "U5"),
    )
