"""A session of labelling: which grid of images to show next, and the keeping of its answers."""

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from gcbm_serve.errors import DataError, SettingsError, quoted
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.labelling import AnswerCount, Asked, Grid
from gcbm_serve.tables.cells import parse_probability
from training.data import Dataset
from training.labelling.answers_table import AnswersTable, Cells
from training.words.learner import BayesianProbe, contrasted, most_telling
from training.words.space import JointSpace

GRID = 12
_CELLS = {True: "yes", False: "no", None: "?"}
_MOST_CANDIDATES = 4000

Answers = Mapping[int, bool | None]
"""By the row."""


class Chooser:
    """It knows the labels `[N, K]` of the training images, and which were asked for in vain."""

    def __init__(
        self, space: JointSpace, dataset: Dataset, labels: Floats, asked: np.typing.NDArray[np.bool_]
    ) -> None:
        self.labels, self.asked, train = labels, asked, dataset.rows("train")
        answered_first = np.lexsort((np.random.default_rng(0).random(len(train)), ~asked[train].any(1)))
        self._rows = train[answered_first[: max(_MOST_CANDIDATES, asked[train].any(1).sum())]]
        self._probe = BayesianProbe(space.images[self._rows], dataset.labels[self._rows])
        self._texts = contrasted(space.concepts, dataset.schema)
        self._offers: dict[int, tuple[list[int], float]] = {}

    def offer(self, concept: int) -> tuple[list[int], float]:
        """The rows to show for it, and what their answers are worth."""
        if concept not in self._offers:
            belief = self._probe.believe(self._texts[concept], self.labels[self._rows, concept])
            chosen, worth = most_telling(belief, ~self.asked[self._rows, concept], GRID)
            self._offers[concept] = self._rows[chosen].tolist(), worth
        return self._offers[concept]

    def hear(self, labels: Floats, asked: np.typing.NDArray[np.bool_]) -> None:
        is_same = (asked == self.asked) & np.isclose(labels, self.labels, equal_nan=True)
        for concept in np.flatnonzero(~is_same.all(0)).tolist():
            self._offers.pop(concept, None)
        self.labels[:], self.asked[:] = labels, asked


class LabellingSession:
    """Threads can share it. To `check`, it shows random test images, whose answers only measure."""

    def __init__(
        self,
        dataset: Dataset,
        space: JointSpace,
        how: Preprocessing,
        phrases: Mapping[str, str],
        out: Path,
        check: bool,
    ) -> None:
        self.table, self.preprocessing, self.files = AnswersTable(out, dataset), how, dataset.files()
        self._schema, self._phrases, self._lock = dataset.schema, phrases, threading.Lock()
        dataset = replace(dataset, splits=np.array(self.table.splits))
        self._tests = np.random.default_rng(0).permutation(dataset.rows("test")) if check else None
        if self._tests is not None and not len(self._tests):
            raise SettingsError("--check shows test images, and the data has none.")
        own = {
            (row, dataset.schema.concepts[k]): _CELLS.get(value, f"{value:g}")
            for (row, k), value in np.ndenumerate(dataset.concepts)
            if not math.isnan(value)
        }
        labels, asked = self._parsed(cells := own | self.table.cells, len(dataset))
        self._chooser, self._heard = Chooser(space, dataset, labels, asked), cells
        self._saved = [
            (name, rows[start : start + GRID])
            for k, name in enumerate(dataset.schema.concepts)
            for rows in [
                [
                    row
                    for row in np.flatnonzero(asked[:, k]).tolist()
                    if (dataset.splits[row] == "test") == check
                ]
            ]
            for start in range(0, len(rows), GRID)
        ]
        """The grids to go back through. Those of an earlier time are dealt anew."""
        self.table.write(cells)

    def grid(self, concept: str | None = None, skipped: frozenset[str] = frozenset(), back: int = 0) -> Grid:
        """For that concept, or the one where answers would teach most. Or the grid so many saves `back`."""
        names, labels = self._schema.concepts, self._chooser.labels
        unskipped = [k for k, name in enumerate(names) if name not in skipped]
        with self._lock:
            self._catch_up()
            if 0 < back <= len(self._saved):
                best, rows = self._saved[-back]
            else:
                offers = {
                    names[k]: self._offer(k) for k in ([self._position(concept)] if concept else unskipped)
                }
                worths = {name: worth for name, (rows, worth) in offers.items() if rows}
                best = max(worths, key=worths.__getitem__, default="")
                rows = offers[best][0] if best else []
            counts = zip(names, (labels >= 0.5).sum(0).tolist(), (labels < 0.5).sum(0).tolist(), strict=True)
            return Grid(
                concept=best or None,
                phrase=self._phrases[best] if best else None,
                images=[
                    Asked(row=row, name=self.files[row].name, answer=self._said(row, best)) for row in rows
                ],
                tallies=[AnswerCount(name=name, yes=yes, no=no) for name, yes, no in counts],
                table=str(self.table.file),
                checking=self._tests is not None,
                saved_grids=len(self._saved),
            )

    def answer(self, concept: str, answers: Answers, before: Answers) -> list[str]:
        """Return once they are in the table. None is for an image of which it can't be told.

        An answer replaces only one that its page showed `before`. Return the images that keep another.
        """
        self._position(concept)
        if any(not 0 <= row < len(self.files) for row in answers):
            raise SettingsError(f"There are only {len(self.files):,} images.")
        with self._lock:
            self._catch_up()
            given = {row: said for row, said in answers.items() if row not in before or said != before[row]}
            stored = {row: self._said(row, concept) for row in given if (row, concept) in self.table.cells}
            kept = [row for row, said in stored.items() if row not in before or before[row] != said]
            cells = {(row, concept): _CELLS[said] for row, said in given.items() if row not in kept}
            self.table.write(self.table.cells | cells)
            self._catch_up()
            self._saved = [
                *(one for one in self._saved if one != (concept, sorted(answers))),
                (concept, sorted(answers)),
            ]
        return [self.files[row].name for row in kept if stored[row] != given[row]]

    def _catch_up(self) -> None:
        """With the table, which a person may have mended."""
        self.table.reread()
        if self._heard != self.table.cells:
            self._chooser.hear(*self._parsed(self.table.cells, len(self.files)))
            self._heard = self.table.cells

    def _said(self, row: int, concept: str) -> bool | None:
        label = self._chooser.labels[row, self._schema.index[concept]]
        return None if math.isnan(label) else bool(label >= 0.5)

    def _offer(self, concept: int) -> tuple[list[int], float]:
        if self._tests is None:
            return self._chooser.offer(concept)
        is_open = ~self._chooser.asked[self._tests, concept]
        return self._tests[is_open][:GRID].tolist(), float(is_open.sum())

    def _position(self, concept: str) -> int:
        if concept not in self._schema.index:
            raise SettingsError(f"There is no concept {quoted(concept)}.")
        return self._schema.index[concept]

    def _parsed(self, cells: Cells, rows: int) -> tuple[Floats, np.typing.NDArray[np.bool_]]:
        labels = np.full((rows, len(self._schema.concepts)), np.nan, np.float32)
        asked = np.zeros(labels.shape, bool)
        for (row, name), cell in cells.items():
            if name in self._schema.index:
                if (value := parse_probability(cell)) is None:
                    said = f"{quoted(name)} is {quoted(cell)} for {self.files[row].name}"
                    raise DataError(f"{self.table.file}: {said}, and not yes, no or blank.")
                labels[row, self._schema.index[name]], asked[row, self._schema.index[name]] = value, True
        return labels, asked
