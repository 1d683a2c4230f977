"""A measurement against its target, and the verdict that ends a benchmark."""

import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple, NoReturn

_RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt, "=": operator.eq}


class Check(NamedTuple):
    subject: str
    value: float
    """NaN if it couldn't be measured, which fails."""
    relation: Literal[">=", ">", "<=", "<", "="]
    target: float

    @property
    def passed(self) -> bool:
        return bool(_RELATIONS[self.relation](self.value, self.target))

    def __str__(self) -> str:
        verdict = "pass" if self.passed else "FAIL"
        return f"{verdict}  {self.subject:<62} {self.value:>8.4g}   target {self.relation} {self.target:.4g}"


def conclude(checks: Sequence[Check]) -> NoReturn:
    """Print the checks, and exit with 1 if a target is missed."""
    print("", *checks, sep="\n")
    raise SystemExit(0 if all(check.passed for check in checks) else 1)
