"""What reading and checking found, gathered so that a user is told all of it at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.system.terminal import notice

_SHOWN = 20
"""Lines of each kind before training. `--check` shows them all."""


@dataclass
class Findings:
    notes: list[str] = field(default_factory=list)
    """What was understood."""
    warnings: list[str] = field(default_factory=list)
    """What is amiss, but doesn't stop training."""
    doubts: list[str] = field(default_factory=list)
    """Guesses that could be wrong, each with the way to settle it. Any of them stops training."""
    bad_rows: dict[str, list[str]] = field(default_factory=dict)
    """By each row's origin, the sentences that say what is wrong with it."""
    blockers: list[str] = field(default_factory=list)
    """What stops training even if bad rows are skipped."""
    settled: dict[str, object] = field(default_factory=dict)
    """The `DataSettings` that say what was found from the data."""
    shown: set[str] = field(default_factory=set)
    """The lines that the user has seen already."""

    def reject(self, origin: str, cause: str) -> None:
        self.bad_rows.setdefault(origin, []).append(cause)

    def listed_bad_rows(self) -> list[str]:
        return [
            f"{origin}: {' '.join(self.bad_rows[origin])}" for origin in sorted(self.bad_rows, key=_order)
        ]


def _order(origin: str) -> tuple[str, int]:
    """By file, then by row."""
    file, _, row = origin.rpartition(", row ")
    return (file, int(row)) if row.isdecimal() else (origin, 0)


def some(things: Iterable[object], limit: int = 8) -> str:
    """The first of `things`, for a message."""
    names = list(map(str, things))
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def some_quoted(names: Iterable[str], limit: int = 8) -> str:
    return some(map(quoted, names), limit)


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def show(findings: Findings, *, skip_bad: bool, in_full: bool) -> None:
    """Print what doesn't stop the work."""
    lines = findings.notes + _cut([f"Warning: {warning}" for warning in findings.warnings], in_full)
    if skip_bad and (bad := findings.listed_bad_rows()):
        lines.append("\n  ".join([f"Skipping {count(len(bad), 'bad row')}:", *bad]))
    for line in lines:
        if line not in findings.shown:
            notice(line)
    findings.shown.update(lines)


def stop_at_problems(findings: Findings, *, skip_bad: bool, in_full: bool) -> None:
    problems = list(findings.blockers)
    if not skip_bad and (bad := findings.listed_bad_rows()):
        way_on = "" if findings.blockers else ", or go on without with --skip-bad"
        heading = f"Found {count(len(bad), 'bad row')}. Mend the data{way_on}:"
        problems.append("\n  ".join([heading, *_cut(bad, in_full)]))
    if findings.doubts:
        heading = f"Before training, please check {count(len(findings.doubts), 'guess')}:"
        problems.append("\n  ".join([heading, *findings.doubts]))
    if problems:
        raise DataError("\n".join(problems))


def _cut(lines: list[str], in_full: bool) -> list[str]:
    if in_full or len(lines) <= _SHOWN:
        return lines
    return [*lines[:_SHOWN], f"... and {len(lines) - _SHOWN:,} more, which `gcbm train --check` lists."]
