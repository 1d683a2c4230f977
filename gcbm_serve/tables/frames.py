"""pandas and Polars frames, and arrays of embeddings, as the files that every command reads."""

import hashlib
import io
import os
from collections.abc import Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import numpy as np
from PIL import Image

from gcbm_serve.errors import DataError, ImageError, quoted
from gcbm_serve.images.decoding import decode_image, format_of
from gcbm_serve.records.foreign import as_array, is_missing
from gcbm_serve.records.overrides import Row
from gcbm_serve.system.storage import StrPath, atomic_file, cache_folder
from gcbm_serve.tables.cells import Names, cell_text, clean_path
from gcbm_serve.tables.cells import Row as TableRow
from gcbm_serve.tables.table import Table, open_table
from gcbm_serve.tables.writing import as_csv, csv_line

FRAME_FILE = "frame.csv"


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...

    def __getitem__(self, column: Any, /) -> Any: ...


def is_frame(value: object) -> TypeGuard[Frame]:
    return hasattr(type(value), "columns") and hasattr(value, "shape")


def columns_of(frame: Any) -> dict[str, list[Any]]:
    """pandas' index counts as a column if it has a name."""
    levels = getattr(getattr(frame, "index", None), "names", ())
    if any(name not in (None, *frame.columns) for name in levels):
        frame = frame.reset_index()
    names = [str(name) for name in frame.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(f"The frame has two columns named {quoted(repeated[0])}. Rename or remove one.")
    return {str(name): frame[name].to_list() for name in frame.columns}


def rows_of(frame: Frame) -> list[Row]:
    columns = columns_of(frame)
    return [Row(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def images_in(frame: Frame, views: Sequence[str] = ()) -> list[Any]:
    """The cells of its image column. If it has the columns of a case's `views`, a list of those each."""
    columns = columns_of(frame)
    if len(names := [name for name in map(Names(columns).find, views) if name]) > 1:
        rows = zip(*(columns[name] for name in names), strict=True)
        return [
            [cell for cell in row if not (is_missing(cell) or (isinstance(cell, str) and not cell))]
            for row in rows
        ]
    if names:
        return columns[names[0]]
    sample = zip(*(map(_as_sample, cells[:20]) for cells in columns.values()), strict=True)
    table = Table("The frame", starmap(TableRow, enumerate([(*columns,), *sample], 1)))
    return columns[Names(columns).require(table.columns[table.image_column()], "The frame has no column")]


def _is_picture(value: object) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) > 1


def _as_sample(value: object) -> str:
    return "image.png" if isinstance(value, bytes) or _is_picture(value) else str(value)


def frame_file(frame: Frame, numbered: bool = False) -> Path:
    """A table in the cache, which is known by its content. A `numbered` one needs no column of paths."""
    columns = columns_of(frame)
    texts = [[_text(value, name, row) for row, value in enumerate(cells)] for name, cells in columns.items()]
    file = _stored(as_csv([*map(csv_line, [columns, *zip(*texts, strict=True)])]), FRAME_FILE)
    if numbered and not _has_paths(file):
        rows = ([f"row-{row}", *cells] for row, cells in enumerate(zip(*texts, strict=True)))
        return _stored(as_csv([*map(csv_line, [["path", *columns], *rows])]), FRAME_FILE)
    return file


def is_from_frame(folder: Path) -> bool:
    """Such a table's paths start from the working folder."""
    return folder.parent.name == "frames" and (folder / FRAME_FILE).is_file()


def embeddings_file(embeddings: Any, table: StrPath | None, image_column: str | None = None) -> Path:
    """From a row for each of the `table`'s, or from a mapping of paths."""
    if isinstance(embeddings, Mapping):
        paths, features = list(map(os.fspath, embeddings)), np.array([*map(as_array, embeddings.values())])
    elif table is None or not Path(table).is_file():
        raise DataError("An array of embeddings goes with a frame or a table. Or map each path to its own.")
    else:
        with open_table(table) as rows:
            image = rows.image_column(image_column)
            paths, features = [clean_path(row.cells[image]) for row in rows], as_array(embeddings)
    if len(features) != len(paths):
        raise DataError(f"The data has {len(paths):,} rows, but there are {len(features):,} embeddings.")
    np.savez(content := io.BytesIO(), paths=np.array(paths), features=features)
    return _stored(content.getvalue(), "embeddings.npz", key=repr(paths).encode() + features.tobytes())


def _has_paths(file: Path) -> bool:
    try:
        with open_table(file) as table:
            return table.image_column() >= 0
    except DataError:
        return False


def _text(value: Any, column: str, row: int) -> str:
    """A picture in a cell becomes a file."""
    try:
        if isinstance(value, bytes):
            return _stored(value, f"image{format_of(value).suffixes[0]}").as_posix()
        if _is_picture(value):
            decode_image(value).save(content := io.BytesIO(), "PNG")
            return _stored(content.getvalue(), "image.png").as_posix()
    except ImageError as error:
        raise DataError(f"The frame's row at position {row}, in {quoted(column)}: {error}") from error
    return "" if is_missing(value) else cell_text(value.tolist() if hasattr(value, "tolist") else value)


def _stored(content: bytes, name: str, key: bytes | None = None) -> Path:
    file = cache_folder("frames") / hashlib.sha256(key or content).hexdigest()[:16] / name
    if not file.is_file():
        with atomic_file(file) as staged:
            staged.write_bytes(content)
    return file
