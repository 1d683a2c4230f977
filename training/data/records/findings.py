"""What reading and checking found, gathered so that a user is told all of it at once."""

from dataclasses import dataclass, field

from gcbm_serve.errors import DataError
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
    """Guesses that could be wrong, each with the way to settle it. With any, the data is not called ready."""
    bad_rows: dict[str, list[str]] = field(default_factory=dict)
    """By each row's place, the sentences that say what is wrong with it."""
    blockers: list[str] = field(default_factory=list)
    """What stops training even if bad rows are skipped."""
    settled: dict[str, object] = field(default_factory=dict)
    """The `DataSettings` that say what was found from the data."""

    def reject(self, place: str, cause: str) -> None:
        self.bad_rows.setdefault(place, []).append(cause)

    def listed_bad_rows(self) -> list[str]:
        return [f"{place}: {' '.join(self.bad_rows[place])}" for place in sorted(self.bad_rows, key=_order)]


def _order(place: str) -> tuple[str, int]:
    """By file, then by row."""
    file, _, row = place.rpartition(", row ")
    return (file, int(row)) if row.isdecimal() else (place, 0)


def some(names: list[str], limit: int = 8) -> str:
    """The first of `names`, for a message."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def report(findings: Findings, *, skip_bad: bool, in_full: bool) -> None:
    """Print the findings, and raise those that stop the work."""
    bad = findings.listed_bad_rows()
    warnings = _cut([f"Warning: {warning}" for warning in findings.warnings], in_full)
    for line in findings.notes + warnings + [f"Warning, please check: {doubt}" for doubt in findings.doubts]:
        notice(line)
    problems = list(findings.blockers)
    if bad and skip_bad:
        notice("\n  ".join([f"Skipping {count(len(bad), 'bad row')}:", *bad]))
    elif bad:
        heading = f"Found {count(len(bad), 'bad row')}. Mend the data, or go on without with --skip-bad:"
        problems.append("\n  ".join([heading, *_cut(bad, in_full)]))
    if problems:
        raise DataError("\n".join(problems))


def conclude(findings: Findings) -> None:
    """The last line of `--check`, when nothing would stop training."""
    if findings.doubts:
        notice(f"Training would run, but first check the {count(len(findings.doubts), 'guess')} above.")
    else:
        notice("The data is ready for training.")


def _cut(lines: list[str], in_full: bool) -> list[str]:
    if in_full or len(lines) <= _SHOWN:
        return lines
    return [*lines[:_SHOWN], f"... and {len(lines) - _SHOWN:,} more, which `gcbm train --check` lists."]
