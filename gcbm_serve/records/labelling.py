"""What `gcbm label` shows. Training chooses it and the service shows it, and neither imports the other."""

from gcbm_serve.records.record import Record


class Asked(Record):
    row: int
    name: str
    answer: bool | None = None
    """In a grid that was saved. None if it can't be told."""


class AnswerCount(Record):
    name: str
    yes: int
    no: int


class Grid(Record):
    """Images to answer one concept for. There is no concept once nothing is left to ask."""

    concept: str | None
    phrase: str | None
    images: list[Asked]
    tallies: list[AnswerCount]
    table: str
    checking: bool
    saved_grids: int
    """How far back one can go."""
