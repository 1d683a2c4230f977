"""Lists of concepts in words, and of edges between concepts."""

import re
import unicodedata
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import BadZipFile

import numpy as np

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, clean_cell, fold, parse_number
from gcbm_serve.tables.table import TABLE_SUFFIXES, Table, open_table
from gcbm_serve.tables.text import TableSource, open_binary, read_lines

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


def read_phrases(source: Path) -> dict[str, str]:
    """The words for each concept: its name, unless a table has a `phrase` column beside that of the names."""
    phrases = {name: name for name in read_concept_list(source)}
    if source.name.lower().endswith(TABLE_SUFFIXES):
        with open_table(source, header_only_with=roles.CONCEPT) as table:
            name_at, phrase_at, names = (
                table.find_column(roles.CONCEPT),
                table.find_column(["phrase"]),
                Names(phrases),
            )
            if name_at is None or phrase_at is None or name_at == phrase_at:
                return phrases
            for row in table:
                if (name := names.find(row.cells[name_at])) and row.cells[phrase_at]:
                    phrases[name] = row.cells[phrase_at]
    return phrases


def _embedded_names(file: IO[bytes], name: str) -> tuple[str, ...]:
    """The `names` of a file of text embeddings, exactly as spelled: they are the embeddings' keys."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return tuple(dict.fromkeys(arrays["names"].astype(str).ravel().tolist()))
    except (KeyError, ValueError, EOFError, BadZipFile) as error:
        raise DataError(
            f"{name} is not an .npz file with a text array 'names' and its 'embeddings'."
        ) from error


_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0}


class ListedEdge(NamedTuple):
    source: str
    target: str
    weight: float


def read_edge_list(source: TableSource, schema: ConceptSchema, name: str | None = None) -> list[ListedEdge]:
    """The edges of a table with `source`, `target` and perhaps `weight`, spelled as in `schema`."""
    names = Names(schema.concepts)

    def concept(text: str, place: str) -> str:
        found = names.find(text)
        if found is None:
            raise DataError(f"{place}: {quoted(text)} is not a concept.{did_you_mean(text, schema.concepts)}")
        return found

    weights: dict[tuple[str, str], float] = {}
    with open_table(source, name, header_only_with=roles.SOURCE + roles.TARGET) as table:
        source_at, target_at, weight_at = _columns(table)
        for row in table:
            place = table.place(row)
            pair = concept(row.cells[source_at], place), concept(row.cells[target_at], place)
            text = "" if weight_at is None else row.cells[weight_at]
            weight = _SIGNS.get(text, parse_number(text))
            if weight is None:
                raise DataError(f"{place}: the weight {quoted(text)} is not a number.")
            if pair[0] == pair[1]:
                raise DataError(f"{place}: {quoted(pair[0])} is joined to itself.")
            if weights.setdefault(pair, weight) != weight:
                raise DataError(f"{place}: this edge was listed before, with the weight {weights[pair]:g}.")
        if not weights:
            raise DataError(f"{table.name} lists no edges.")
    return [ListedEdge(*pair, weight) for pair, weight in weights.items()]


def _columns(table: Table) -> tuple[int, int, int | None]:
    if not table.has_header and len(table.columns) in (2, 3):
        return 0, 1, 2 if len(table.columns) == 3 else None
    source, target = table.find_column(roles.SOURCE), table.find_column(roles.TARGET)
    if source is None or target is None:
        raise DataError(f"{table.name} needs the columns 'source' and 'target', and may have 'weight'.")
    return source, target, table.find_column(roles.WEIGHT)
