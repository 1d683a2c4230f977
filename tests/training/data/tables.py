"""What the tests of datasets share."""

import numpy as np
import openpyxl

from training.data import DataSettings, load_dataset

READY = "ready for training"


def load(source, need_images=True, **settings):
    return load_dataset(source, DataSettings(**settings), 0, need_images=need_images)


def guessed(source, **settings):
    """What would be trained on, were its guesses confirmed."""
    return load_dataset(source, DataSettings(**settings), 0, is_settled=True)


def assert_same(dataset, clean):
    assert (dataset.files(), dataset.classes, dataset.schema) == (clean.files(), clean.classes, clean.schema)
    for field in ("labels", "concepts", "splits"):
        np.testing.assert_array_equal(getattr(dataset, field), getattr(clean, field))


def with_column(lines, name, cells):
    cells = [cells[row % len(cells)] for row in range(len(lines) - 1)]
    return [f"{line},{cell}" for line, cell in zip(lines, [name, *cells], strict=True)]


def save_workbook(path, sheets, merged=()):
    """`sheets` holds lines of CSV. The cells are merged in the last."""
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append([cell or None for cell in line.split(",")])
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path
