"""The table that `gcbm label` writes: every image with its class and split, and a column for each concept."""

import csv
import os
import unicodedata
from pathlib import Path

from gcbm_serve.errors import OutputError, quoted
from gcbm_serve.system.storage import atomic_file
from gcbm_serve.tables import clean_path, guard_formula, open_table
from gcbm_serve.tables.cells import Names
from training.data.records.dataset import Dataset, split_named

_OWN = ("path", "label", "split")

Cells = dict[tuple[int, str], str]
"""By the dataset's row and the column's name. None is blank."""


class AnswersTable:
    """It is the only record of the answers, so whatever an earlier one holds is kept."""

    def __init__(self, file: Path, dataset: Dataset) -> None:
        if file.suffix.lower() != ".csv":
            raise OutputError(f"The labels are written as CSV, so {file} must end in .csv.")
        if clashing := [name for name in dataset.schema.concepts if Names(_OWN).find(name)]:
            raise OutputError(
                f"The concept {quoted(clashing[0])} has the name of one of the table's own columns."
            )
        self.file, self._dataset, self._columns = file, dataset, list(dataset.schema.concepts)
        folder = file.parent.resolve()
        self._files = [image.parent.resolve() / image.name for image in dataset.files()]
        self._paths = [Path(os.path.relpath(image, folder)).as_posix() for image in self._files]
        self.splits: list[str] = dataset.splits.tolist()
        self.cells: Cells = {}
        self._written = b""
        self.reread()

    def reread(self) -> bool:
        """Take in whatever a person has changed in the file. Return whether they have."""
        if not self.file.exists() or (content := self.file.read_bytes()) == self._written:
            return False
        self.cells, self._written = self._read(), content
        return True

    def write(self, cells: Cells) -> None:
        """With these in the place of its own. If that fails, nothing has changed."""
        dataset = self._dataset
        with atomic_file(self.file) as staged, staged.open("w", newline="", encoding="utf-8-sig") as text:
            writer = csv.writer(text, quoting=csv.QUOTE_ALL)  # A spreadsheet may split at ; too.
            writer.writerow(map(guard_formula, [*_OWN, *self._columns]))
            for row, (path, label) in enumerate(zip(self._paths, dataset.labels, strict=True)):
                answers = (cells.get((row, column), "") for column in self._columns)
                writer.writerow(
                    map(guard_formula, [path, dataset.classes[label], self.splits[row], *answers])
                )
        self.cells, self._written = cells, self.file.read_bytes()

    def _read(self) -> Cells:
        """An image stays in its split, so that none that has taught a concept comes to test it."""
        known, cells = Names(self._columns), Cells()
        # macOS spells the accents in a file's name in another way. The exact spelling wins.
        row_of = {
            spelling(image): row for spelling in (_composed, str) for row, image in enumerate(self._files)
        }
        with open_table(self.file) as table:
            own = [table.find_column([name]) for name in _OWN]
            path, _, split = own
            if path is None or split is None or None in own:
                raise OutputError(
                    f"{self.file} exists, and is not from gcbm label: it has no column "
                    f"{_OWN[own.index(None)]!r}. Choose another --out."
                )
            others = {at: known.find(name) or name for at, name in enumerate(table.columns) if at not in own}
            self._columns += [name for name in others.values() if name not in self._columns]
            for line in table:
                image = self.file.parent / clean_path(line.cells[path])
                image = image.parent.resolve() / image.name
                answers = {name: line.cells[at] for at, name in others.items() if line.cells[at]}
                if (row := row_of.get(str(image), row_of.get(_composed(image)))) is not None:
                    for name, cell in answers.items():
                        if cells.setdefault((row, name), cell) != cell:
                            raise OutputError(
                                f"{table.origin(line)} gives {quoted(line.cells[path])} a second, different "
                                f"answer for {quoted(name)}. Remove one of them."
                            )
                    self.splits[row] = split_named(line.cells[split]) or self.splits[row]
                elif answers:
                    raise OutputError(
                        f"{table.origin(line)} has answers for {quoted(line.cells[path])}, which the data "
                        "lacks. Remove that row, or choose another --out."
                    )
        return cells


def _composed(image: Path) -> str:
    return unicodedata.normalize("NFC", str(image))
