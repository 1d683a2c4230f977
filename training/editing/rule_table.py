"""Reading `--rules`: a table of `concept`, `rule` and `class`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.records.concepts import SEPARATOR, ConceptSchema
from gcbm_serve.records.edits import ExpertRule, RuleKind
from gcbm_serve.tables import Table, open_table, roles
from gcbm_serve.tables.cells import Names, fold

_KINDS: tuple[RuleKind, ...] = get_args(RuleKind)
_SPELLINGS = {
    "favors": "favours",
    "required by": "required",
    "is required by": "required",
    "ignore": "ignored",
}
_AT_ODDS = ({"rules out", "required"}, {"rules out", "favours"})


def read_rules(
    file: Path, schema: ConceptSchema, classes: Sequence[str], earlier: Sequence[ExpertRule] = ()
) -> list[ExpertRule]:
    """Those that the model doesn't have yet. One that contradicts another is an error."""
    origins = dict.fromkeys(earlier, "the model's rule")
    with open_table(file) as table:
        columns = _columns(table)
        for row in table:
            with table.errors_at(row):
                cells = ("" if at is None else row.cells[at] for at in columns)
                for one in _parsed(*cells, schema=schema, classes=classes):
                    if clash := contradicting(one, [*origins], schema, classes):
                        others = " and ".join(f"{origins[other]} ({other})" for other in clash[:3])
                        raise DataError(f'"{one}" contradicts {others}.')
                    origins.setdefault(one, f"row {row.number}")
    if not (new := [one for one in origins if one not in earlier]):
        raise DataError(f"{file} has no rule{' that the model lacks' * bool(earlier)}.")
    return new


def _columns(table: Table) -> tuple[int | None, ...]:
    found = tuple(map(table.find_column, (roles.CONCEPT, ["rule"], roles.LABEL)))
    if None in found[:2]:
        raise DataError(f"{table.name} needs the columns 'concept', 'rule' and 'class'.")
    return found


def _parsed(*cells: str, schema: ConceptSchema, classes: Sequence[str]) -> Iterator[ExpertRule]:
    name, word, label = cells
    if not (kind := next((one for one in _KINDS if one == _SPELLINGS.get(fold(word), fold(word))), None)):
        raise DataError(f"the rule is {quoted(word)}, and not one of: {', '.join(_KINDS)}.")
    if not label and kind != "ignored":
        raise DataError(f"the rule {quoted(kind)} needs a class.")
    known = Names([*schema.concepts, *schema.group_by_name])
    as_value = SEPARATOR.join(part.strip() for part in name.split("=", 1))
    if known.find(lone := as_value.partition(SEPARATOR)[0]) in schema.index and not known.find(as_value):
        raise DataError(
            f"name {quoted(lone)} alone. Its presence 'rules out' a class, or is 'required' by one."
        )
    name = known.find(as_value) or known.require(name, "the model has no concept")
    concepts = (name,) if name in schema.index else schema.group_by_name[name].concepts
    if name not in schema.index and kind != "ignored":
        raise DataError(f"{quoted(name)} is a group. Name one of its values, such as {quoted(concepts[0])}.")
    about = Names(classes).require(label, "the model has no class") if label else None
    return (ExpertRule(concept=concept, rule=kind, class_=about) for concept in concepts)


def contradicting(
    new: ExpertRule, others: list[ExpertRule], schema: ConceptSchema, classes: Sequence[str]
) -> list[ExpertRule]:
    """Rules that can't hold together with the `new` one, or that would leave an answer no class."""
    question = schema.questions[schema.question_by_name[new.concept]]
    rivals = set(question.concepts) - {new.concept} if question.exclusive else set()
    for one in others:
        kinds = {one.rule, new.rule}
        if one.class_ in (None, new.class_) or new.class_ is None:
            if one.concept == new.concept and (kinds in _AT_ODDS or ("ignored" in kinds and len(kinds) > 1)):
                return [one]
            if one.concept in rivals and kinds in ({"required"}, {"required", "favours"}):
                return [one]
    alike = [one for one in others if one.rule == new.rule and one != new]
    of_class = [one for one in alike if one.class_ == new.class_ and one.concept in rivals]
    if new.rule == "rules out" and rivals and len(of_class) == len(rivals):
        return of_class
    of_concept = [one for one in alike if one.concept == new.concept]
    return of_concept if new.rule in ("rules out", "required") and len(of_concept) == len(classes) - 1 else []
