"""The images of each item's case."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Sequence

from gcbm_serve.batch.inputs.items import Item
from gcbm_serve.bundle.manifest import Cases
from gcbm_serve.tables.cells import clean_path, fold

ViewsOf = Callable[[Item], list[Item]]
"""The item itself is among them."""


def views_in(
    items: Iterable[Item], cases: Cases, columns: Sequence[str], database: sqlite3.Connection
) -> ViewsOf:
    if cases.column is None:
        positions = [columns.index(name) for name in cases.image_columns]
        return lambda item: [item, *(_view(item.cells[at]) for at in positions if item.cells[at])]
    at = columns.index(cases.column)
    database.execute("CREATE TABLE views (name TEXT, path TEXT, location BLOB, fault TEXT, roi TEXT)")
    rows = (
        (fold(one.cells[at]), one.path, one.location, one.fault, one.roi) for one in items if one.cells[at]
    )
    database.executemany("INSERT INTO views VALUES (?, ?, ?, ?, ?)", rows)
    database.execute("CREATE INDEX views_by_name ON views (name)")

    def views(item: Item) -> list[Item]:
        query = "SELECT path, location, fault, roi FROM views WHERE name = ? ORDER BY rowid"
        found = database.execute(query, [fold(item.cells[at])])
        return [Item(path, location, fault=fault, roi=roi) for path, location, fault, roi in found] or [item]

    return views


def _view(cell: str) -> Item:
    return Item(cell, os.fsencode(clean_path(cell)))
