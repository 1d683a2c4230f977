"""The region of each image, from the columns that `--roi` names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.images.regions import Box, Region
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.roi_columns import RoiColumns

ImageFile = Path | Region
"""What an encoder reads: a file, or the part of one that a box or a mask's file marks."""


class Regions:
    def __init__(self, root: Path, columns: Mapping[str, NDArray[np.object_]], roi: Sequence[str]) -> None:
        names = [Names(columns).require(name, "The data has no column") for name in roi]
        self.columns, self._root = RoiColumns(names), root
        self._cells = [columns[name] for name in names]

    def __getitem__(self, row: int) -> Box | Path | None:
        """None where the cells are blank. Raises `ImageError`."""
        roi = self.columns.read([cells[row] for cells in self._cells])
        return self._root / roi if isinstance(roi, str) else roi
