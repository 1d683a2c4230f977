"""What the text of one cell means, and a row of cells."""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

from gcbm_serve.errors import DataError, did_you_mean, quoted

# Spreadsheets translate TRUE and FALSE when they save a CSV file.
_PRESENT = ("yes", "y", "true", "t", "present", "ja", "oui", "sí", "wahr", "vrai", "verdadero")
_ABSENT = ("no", "n", "false", "f", "absent", "nein", "non", "falsch", "faux", "falso")
_TRUTH = dict.fromkeys(_PRESENT, 1.0) | dict.fromkeys(_ABSENT, 0.0)
_NOT_DONE = (
    *("applicable", "available", "assessed", "assessable", "evaluated", "evaluable", "examined", "rated"),
    *("determined", "recorded", "reported", "specified", "stated", "known", "labelled", "labeled"),
    "annotated",
)
_UNLABELLED = frozenset(
    {"", "?", "n/a", "n.a", "#n/a", "<na>", "unlabelled", "unlabeled", *(f"not {word}" for word in _NOT_DONE)}
)
_UNKNOWN = _UNLABELLED | {"-", "na", "nan", "null", "unknown"}

_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?) ?(%?)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"(-?\d+)(?:\.0+|,00?)")
_WORD_GAP = re.compile(r"[\s_]+|(?<=\w)-(?=\w)")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u00ad\u200b\u200e\u200f\ufeff"))
_FORMULA = re.compile(r"'*(?:\s*[=+\-@]|[\t\r])")


class Row(NamedTuple):
    number: int
    """Counted from 1 as a spreadsheet shows it, with the header and any empty rows."""
    cells: tuple[str, ...]
    """Text without padding. An empty cell is ""."""
    fault: str = ""
    """Why the cells can't be trusted, if they can't."""


def fold(text: str) -> str:
    """What two spellings of one name share: letter case, spacing, Unicode form and `.0` are gone."""
    plain = unicodedata.normalize("NFKC", text).translate(_INVISIBLE).casefold()
    folded = _WORD_GAP.sub(" ", plain).strip().removesuffix(".")
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(folded)) else folded


def tidy(text: str) -> str:
    """A name to keep: with single spaces, and its accents composed."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


class Names:
    """Known names, to be found however they were typed."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)
        self._folded: dict[str, str | None] = {}
        for name in self._exact:
            self._folded[fold(name)] = None if fold(name) in self._folded else name

    def find(self, text: str) -> str | None:
        """The name that `text` spells, or None if it could be none or several."""
        return text if text in self._exact else self._folded.get(fold(text))

    def require(self, text: str, lacking: str) -> str:
        """As `find`, or else an error that starts with `lacking`, such as "the model has no class"."""
        if (found := self.find(text)) is None:
            raise DataError(f"{lacking} {quoted(text)}.{self.suggest(text)}")
        return found

    def suggest(self, text: str) -> str:
        return did_you_mean(text, self._exact)


def words_in(name: str) -> list[str]:
    """The words and numbers of a name such as `xMin` or `attr_v1_train`, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def parse_number(text: str) -> float | None:
    """A finite number with a decimal point or comma, or a percentage. None for anything else."""
    match = _NUMBER.fullmatch(unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-"))
    if match is None:
        return None
    number = float(match[1].replace(",", ".")) / (100 if match[2] else 1)
    return number if math.isfinite(number) else None


def parse_probability(text: str) -> float | None:
    """How surely a concept is present: 0 to 1, or NaN for unknown. None if `text` doesn't say."""
    number = parse_number(text)
    if number is not None:
        return number if 0 <= number <= 1 else None
    return math.nan if is_unknown(text) else _TRUTH.get(fold(text))


def is_unknown(text: str) -> bool:
    """Whether `text` is blank, or what programs and people write in place of a number that they lack."""
    return fold(text) in _UNKNOWN


def is_unlabelled(text: str) -> bool:
    """Whether `text` is unknown even among words, where `NA` or `-` could be a name."""
    return fold(text) in _UNLABELLED


def clean_path(text: str) -> str:
    """A path or URL with forward slashes and no leading `./`."""
    return text.replace("\\", "/").removeprefix("./")


def guard_formula(text: str) -> str:
    """`text` for a CSV cell, behind an apostrophe if a spreadsheet would run it. The reader undoes this."""
    return f"'{text}" if _FORMULA.match(text) else text


def clean_cell(text: str) -> str:
    """A spreadsheet's cell without its padding and without the guard of `guard_formula`."""
    text = text.strip().strip("\0\u200b\ufeff")
    return text[1:].strip() if text.startswith("'") and _FORMULA.match(text) else text


def cell_text(value: Any) -> str:
    """A typed value of a workbook, Parquet or JSON file, as a CSV file would hold it."""
    match value:
        case str():
            return value.strip()
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return "" if math.isnan(value) else str(value).removesuffix(".0")
        case bytes():
            text = value.decode(errors="replace").strip()
            return text if text.isprintable() and "\ufffd" not in text else f"({len(value):,} bytes)"
        case datetime.date() | datetime.time():
            return value.isoformat().removesuffix("T00:00:00")
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=cell_text)
    return str(value)
