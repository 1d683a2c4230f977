"""Lists of edges between concepts."""

from typing import NamedTuple

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import Names, parse_number
from gcbm_serve.tables.table import Table, TableSource, open_table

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
