"""The region of each image, from the columns that `--roi` names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.images.regions import Region
from gcbm_serve.records.boxes import Box, BoxFormat
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.roi_columns import RoiColumns

ImageFile = Path | Region
"""What an encoder reads: a file, or the part of one that a box or a mask's file marks."""


class Regions:
    def __init__(
        self,
        root: Path,
        columns: Mapping[str, NDArray[np.object_]],
        roi: Sequence[str],
        box_format: BoxFormat | None = None,
    ) -> None:
        names = [Names(columns).require(name, "The data has no column") for name in roi]
        self.columns, self._root = RoiColumns(names, box_format), root
        self.cells = list(zip(*(columns[name] for name in names), strict=True))
        """Each row's."""

    def __getitem__(self, row: int) -> Box | Path | None:
        """None where the cells are blank. Raises `ImageError`."""
        roi = self.columns.read(self.cells[row])
        return self._root / roi if isinstance(roi, str) else roi
