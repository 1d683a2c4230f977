"""Lists of concepts in words."""

import re
import unicodedata
from typing import IO
from zipfile import BadZipFile

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import clean_cell, fold
from gcbm_serve.tables.table import TABLE_SUFFIXES, TableSource, open_binary, open_table
from gcbm_serve.tables.text import read_lines

_LIST_MARK = re.compile(r"^(?:[-*•]|\d+[.)])\s+")


def read_concept_list(source: TableSource, name: str | None = None) -> tuple[str, ...]:
    """The phrases of a text file with one a line, or of a table's `concept` column, each once."""
    with open_binary(source, name) as (file, name):
        if name.lower().endswith(TABLE_SUFFIXES):
            with open_table(file, name, header_only_with=roles.CONCEPT) as table:
                position = table.find_column(roles.CONCEPT)
                if position is None and len(table.columns) > 1:
                    raise DataError(f"{name} has several columns. Name the one with the phrases 'concept'.")
                phrases = [row.cells[position or 0] for row in table]
        elif name.lower().endswith(".npz"):
            return _embedded_names(file, name)
        elif name.lower().endswith(".json"):
            raise DataError(f"{name} is JSON. Give a text file with one concept on each line, or a table.")
        else:
            lines = map(clean_cell, read_lines(file, name))
            phrases = [_LIST_MARK.sub("", line) for line in lines if not line.startswith(("#", "```"))]
    distinct: dict[str, str] = {}
    for phrase in filter(None, phrases):
        distinct.setdefault(fold(phrase), unicodedata.normalize("NFC", " ".join(phrase.split())))
    if not distinct:
        raise DataError(f"{name} lists no concepts. Write one on each line.")
    return tuple(distinct.values())


def _embedded_names(file: IO[bytes], name: str) -> tuple[str, ...]:
    """The `names` of a file of text embeddings, exactly as spelled: they are the embeddings' keys."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return tuple(dict.fromkeys(arrays["names"].astype(str).ravel().tolist()))
    except (KeyError, ValueError, EOFError, BadZipFile) as error:
        raise DataError(
            f"{name} is not an .npz file with a text array 'names' and its 'embeddings'."
        ) from error
