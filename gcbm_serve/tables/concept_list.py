"""Lists of concepts in words."""

import re
import unicodedata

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
