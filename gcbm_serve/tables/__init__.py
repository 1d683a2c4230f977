"""Tables and lists as people save them: CSV, TSV, xlsx, Parquet, JSON Lines and plain text.

with open_table("labels.xlsx") as table:
    image = table.image_column()
    paths = [clean_path(row.cells[image]) for row in table]
"""

from gcbm_serve.tables.cells import Row, clean_path, guard_formula
from gcbm_serve.tables.lists import read_concept_list, read_edge_list
from gcbm_serve.tables.override_table import read_override_table
from gcbm_serve.tables.table import TABLE_SUFFIXES, Table, open_table

__all__ = [
    "TABLE_SUFFIXES",
    "Row",
    "Table",
    "clean_path",
    "guard_formula",
    "open_table",
    "read_concept_list",
    "read_edge_list",
    "read_override_table",
]
