"""Points on images: a table of them, and the cell in which a table of corrections keeps an image's own."""

import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.places import Point
from gcbm_serve.tables import roles
from gcbm_serve.tables.cells import clean_path, is_unknown, parse_number
from gcbm_serve.tables.concept_columns import ConceptColumns
from gcbm_serve.tables.table import open_table
from gcbm_serve.tables.text import TableSource

POINTS_COLUMN = "(points)"

_NAMES = ("concept", "group", "concept or group", *roles.CONCEPT, "part")
_CELL: TypeAdapter[dict[str, Point]] = TypeAdapter(dict[str, Point])


class ListedPoint(NamedTuple):
    path: str
    name: str
    """Of a concept or a group, as the schema spells it."""
    point: Point


def read_points(source: TableSource, schema: ConceptSchema) -> Iterator[ListedPoint]:
    """A row with neither x nor y, as for a part that is hidden, says nothing."""
    known = ConceptColumns(schema)
    with open_table(source) as table:
        columns = [table.find_column(names) for names in (_NAMES, ("x",), ("y",))]
        found = [at for at in columns if at is not None]
        if len(found) < len(columns):
            own = quoted(list(table.columns), 200)
            raise DataError(f"{table.name} needs the columns path, concept, x and y. It has {own}.")
        image = table.image_column(but=[table.columns[at] for at in found])
        for row in table:
            text, *cells = (row.cells[at] for at in found)
            if all(map(is_unknown, cells)):
                continue
            with table.errors_at(row):
                name = known.require(text, "there is no concept or group")
                x, y = map(parse_number, cells)
                if x is None or y is None or not (0 <= x <= 1 and 0 <= y <= 1):
                    raise DataError(
                        f"x and y are {' and '.join(map(quoted, cells))}. They must be "
                        "fractions of the image's width and height, from 0 to 1, and not pixels."
                    )
            yield ListedPoint(clean_path(row.cells[image]), name, (x, y))


def points_cell(points: Mapping[str, Point]) -> str:
    return json.dumps(points, ensure_ascii=False)


def parse_points_cell(cell: str) -> dict[str, Point]:
    try:
        return _CELL.validate_json(cell or "{}")
    except ValidationError as error:
        raise DataError(
            f'{POINTS_COLUMN} is {quoted(cell)}, and should be like {{"shape": [0.4, 0.6]}}.'
        ) from error
