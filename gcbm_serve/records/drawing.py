"""The little HTML with which a result draws itself in a notebook. Every text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape

Cell = str | float
"""A share from 0 to 1 is drawn as a bar."""


def drawn(title: str, lines: Iterable[str], *tables: tuple[Sequence[str], Iterable[Sequence[Cell]]]) -> str:
    """Each table is a header and its rows."""
    paragraphs = "".join(f"<p>{escape(line)}</p>" for line in lines)
    return f"<div><h4>{escape(title)}</h4>{paragraphs}{''.join(_table(*table) for table in tables)}</div>"


def _table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    head = "".join(f'<th style="text-align:left">{escape(name)}</th>' for name in header)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>" if body else ""


def _cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return f'<td style="text-align:left">{escape(cell)}</td>'
    bar = f"linear-gradient(90deg,#4c8dff66 {cell:.0%},transparent 0)"
    return f'<td style="text-align:left;min-width:8em;background:{bar}">{cell:.1%}</td>'
