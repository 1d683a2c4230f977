"""Whether data is what a run was trained on, though it may have been moved or copied."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.system.storage import sha256_if_any
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.features.embedded_set import holds_embeddings
from training.run import Run

_LEAST_SHARE = 0.9  # Of the run's images. A few may have been weeded out since.
_COMPARED = 32


def own_names(run: Run | None, dataset: Dataset, data: Path) -> NDArray[np.str_] | None:
    """What the run called each image, or "" for a new one. None if this is not the run's own data."""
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
