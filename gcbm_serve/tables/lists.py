"""Lists of concepts in words, and of edges between concepts."""

import re
from typing import IO, NamedTuple
from zipfile import BadZipFile

import numpy as np

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, clean_cell, fold, parse_number, tidy
from gcbm_serve.tables.table import TABLE_SUFFIXES, Table, open_table
from gcbm_serve.tables.text import TableSource, open_binary, read_lines

_LIST_MARK = re.compile(r"^(?:[-*•]|\d+[.)])\s+")
_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0}


def read_concept_list(source: TableSource, name: str | None = None) -> tuple[str, ...]:
    """The concepts of a text file with one a line, or of a table's `concept` column, each once."""
    return tuple(read_phrases(source, name))


def read_phrases(source: TableSource, name: str | None = None) -> dict[str, str]:
    """The words for each concept: its name, unless a table has a `phrase` column beside that of the names."""
    with open_binary(source, name) as (file, name):
        if name.lower().endswith(".npz"):
            return {concept: concept for concept in _embedded_names(file, name)}
        if name.lower().endswith(".json"):
            raise DataError(f"{name} is JSON. Give a text file with one concept on each line, or a table.")
        listed = (_in_table if name.lower().endswith(TABLE_SUFFIXES) else _in_lines)(file, name)
    first_spelling: dict[str, str] = {}
    phrases: dict[str, str] = {}
    for text, phrase in listed:
        if text:
            concept = first_spelling.setdefault(fold(text), tidy(text))
            phrases[concept] = tidy(phrase) or phrases.get(concept, concept)
    if not phrases:
        raise DataError(f"{name} lists no concepts. Write one on each line.")
    return phrases


def _in_lines(file: IO[bytes], name: str) -> list[tuple[str, str]]:
    lines = map(clean_cell, read_lines(file, name))
    return [(_LIST_MARK.sub("", line), "") for line in lines if not line.startswith(("#", "```"))]


def _in_table(file: IO[bytes], name: str) -> list[tuple[str, str]]:
    with open_table(file, name, header_only_with=roles.CONCEPT) as table:
        concept, phrase = table.find_column(roles.CONCEPT), table.find_column(["phrase"])
        if concept is None and len(table.columns) > 1:
            raise DataError(f"{name} has several columns. Name the one with the phrases 'concept'.")
        if phrase is None or phrase == concept:
            return [(row.cells[concept or 0], "") for row in table]
        return [(row.cells[concept or 0], row.cells[phrase]) for row in table]


def _embedded_names(file: IO[bytes], name: str) -> list[str]:
    """The `names` of a file of text embeddings, exactly as spelled: they are the embeddings' keys."""
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return list(map(str, arrays["names"].astype(str).flat))
    except (KeyError, ValueError, EOFError, BadZipFile) as error:
        expected = "an .npz file with a text array 'names' and its 'embeddings'"
        raise DataError(f"{name} is not {expected}.") from error


class ListedEdge(NamedTuple):
    source: str
    target: str
    weight: float


def read_edge_list(source: TableSource, schema: ConceptSchema) -> list[ListedEdge]:
    """The edges of a table with `source`, `target` and perhaps `weight`, spelled as in `schema`."""
    names = Names(schema.concepts)
    weights: dict[tuple[str, str], float] = {}
    with open_table(source, header_only_with=roles.SOURCE + roles.TARGET) as table:
        *ends, weight_at = _columns(table)
        for row in table:
            with table.errors_at(row):
                start, end = (names.require(row.cells[at], "there is no concept") for at in ends)
                text = "" if weight_at is None else row.cells[weight_at]
                weight = _SIGNS.get(text, parse_number(text))
                if weight is None:
                    raise DataError(f"the weight {quoted(text)} is not a number.")
                if start == end:
                    raise DataError(f"{quoted(start)} is joined to itself.")
                if weights.setdefault((start, end), weight) != weight:
                    raise DataError(f"this edge was listed before, with the weight {weights[start, end]:g}.")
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
