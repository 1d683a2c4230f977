"""From overrides by name to a row of the graphs' `concept_override` input."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import OverrideError, did_you_mean, quoted
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema, Group
from gcbm_serve.records.foreign import is_missing

Overrides = Mapping[str, bool | float | str | None]
"""A concept's name to how surely it is present, or a group's name to its value. None is no answer."""

LEAVE_ALONE = -1.0

_MISSPELT = 0.85
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_SUM_TOLERANCE = 1e-4  # Room for probabilities that went through float32 or through text.


class Row(dict[str, Any]):
    """Of a frame. Its other cells, such as the path, are no overrides."""


def parse_overrides(overrides: Overrides | None, schema: ConceptSchema) -> NDArray[np.float32]:
    """`[K]`: the given value of each overridden concept, and `LEAVE_ALONE` for the others."""
    if overrides is not None and type(overrides) is not dict:
        overrides = _of_row(overrides, schema)
    if overrides is not None and not isinstance(overrides, Mapping):
        raise OverrideError(f"Overrides must map concept names to values, not be {quoted(overrides)}.")
    given: dict[str, float] = {}
    for name, value in (overrides or {}).items():
        for concept, probability in _expand(name, value, schema).items():
            if given.setdefault(concept, probability) != probability:
                raise OverrideError(
                    f"{concept!r} is set both to {given[concept]:g} and, by {name!r}, to {probability:g}."
                )
    for group in schema.groups:
        if group.exclusive:
            _check_sum(group, [given[concept] for concept in group.concepts if concept in given])
    row = np.full(len(schema.concepts), LEAVE_ALONE, np.float32)
    row[[schema.index[concept] for concept in given]] = list(given.values())
    return row


def parse_assignments(assignments: Iterable[str], schema: ConceptSchema) -> dict[str, str]:
    """Overrides from `NAME=VALUE` texts, either side of which may hold a `=` of its own."""
    overrides: dict[str, str] = {}
    for text in assignments:
        cuts = [(text[:at].strip(), text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        if not cuts:
            raise OverrideError(f"Write an override as NAME=VALUE, not {quoted(text)}.")
        known = (cut for cut in cuts if cut[0] in schema.index or cut[0] in schema.group_by_name)
        name, value = next(known, cuts[-1])
        if overrides.setdefault(name, value) != value:
            raise OverrideError(f"{quoted(name)} is set twice, to different values.")
    return overrides


def _of_row(given: Any, schema: ConceptSchema) -> Any:
    """A pandas row, or a frame of one row. A name that seems misspelt stays, and is an error."""
    if hasattr(given, "columns") and len(given) == 1:
        given = Row((str(name), given[name].to_list()[0]) for name in given.columns)
    elif hasattr(given, "index") and hasattr(given, "items"):
        given = Row((str(name), value) for name, value in given.items())
    if not isinstance(given, Row):
        return given
    names = [*schema.concepts, *schema.group_by_name]
    kept = {
        name: None if is_missing(value) or (isinstance(value, str) and not value) else value
        for name, value in given.items()
        if name in names or get_close_matches(name, names, 1, _MISSPELT)
    }
    return kept or given


def _expand(name: str, value: object, schema: ConceptSchema) -> dict[str, float]:
    if name not in schema.index and name not in schema.group_by_name:
        nearest = did_you_mean(str(name), [*schema.concepts, *schema.group_by_name])
        raise OverrideError(f"There is no concept or group named {quoted(name)}.{nearest}")
    if value is None:
        return {}
    if name in schema.index:
        return {name: _probability(name, value)}
    group = schema.group_by_name[name]
    chosen = _member(group, value)
    # Outside an exclusive group, one value says nothing of the others: a wing can be black and white.
    return {
        concept: float(concept == chosen) for concept in (group.concepts if group.exclusive else [chosen])
    }


def _probability(name: str, value: object) -> float:
    if isinstance(value, str):
        word = value.strip().casefold()
        try:
            number = _WORDS[word] if word in _WORDS else float(word)
        except ValueError:
            number = np.nan
        if 0 <= number <= 1:
            return number
    elif isinstance(value, Real | np.bool_) and 0 <= value <= 1:  # type: ignore[operator]
        return float(value)
    raise OverrideError(f"{name!r} takes true, false or a number from 0 to 1, not {quoted(value)}.")


def _member(group: Group, value: object) -> str:
    members = {concept.removeprefix(group.name + SEPARATOR): concept for concept in group.concepts}
    text = f"{value:g}" if isinstance(value, float) else str(value)
    if text in members:
        return members[text]
    with suppress(ValueError):
        if group.cuts and math.isfinite(measurement := float(str(value))):
            return members[group.value_at(measurement)]
    if group.fact and members.keys() == {"no", "yes"}:
        text = {"true": "yes", "1": "yes", "false": "no", "0": "no"}.get(text.strip().casefold(), text)
    alike = [member for member in members if member.casefold() == text.strip().casefold()]
    if len(alike) != 1:
        raise OverrideError(
            f"The group {group.name!r} has no value {quoted(value)}. "
            f"Its values are {', '.join(map(repr, members))}{', or any number' * bool(group.cuts)}."
        )
    return members[alike[0]]


def _check_sum(group: Group, given: list[float]) -> None:
    total, none_free = sum(given), len(given) == len(group.concepts)
    if total > 1 + _SUM_TOLERANCE or (none_free and total < 1 - _SUM_TOLERANCE):
        raise OverrideError(
            f"The values of {group.name!r} exclude each other, so they must sum to 1, "
            f"but those given sum to {total:g}."
        )


def as_written(value: np.float32) -> float:
    """0.8, as a person gave it, and not 0.800000011920929."""
    return float(str(value))
