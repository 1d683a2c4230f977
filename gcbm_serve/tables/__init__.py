"""Tables and lists as people save them: CSV, TSV, xlsx, Parquet, JSON Lines and plain text.

with open_table("labels.xlsx") as table:
    image = table.image_column()
    paths = [clean_path(row.cells[image]) for row in table]
"""

from gcbm_serve.tables.cells import IMAGE_SUFFIXES, clean_path, guard_formula, is_image_name, is_visible
from gcbm_serve.tables.concept_list import read_concept_list
from gcbm_serve.tables.edge_list import ListedEdge, read_edge_list
from gcbm_serve.tables.override_table import OverrideRow, read_override_table
from gcbm_serve.tables.row import Row
from gcbm_serve.tables.table import TABLE_SUFFIXES, Table, TableSource, open_table

__all__ = [
    "IMAGE_SUFFIXES",
    "TABLE_SUFFIXES",
    "ListedEdge",
    "OverrideRow",
    "Row",
    "Table",
    "TableSource",
    "clean_path",
    "guard_formula",
    "is_image_name",
    "is_visible",
    "open_table",
    "read_concept_list",
    "read_edge_list",
    "read_override_table",
]
