"""What a table's other columns mean to a model: the further views of a case, and its facts."""

import json
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from itertools import chain

import numpy as np

from gcbm_serve.batch.execution.encoding import Encoded, Encoder, joined
from gcbm_serve.batch.inputs.items import Item, batched
from gcbm_serve.batch.inputs.views import ViewsOf
from gcbm_serve.bundle.manifest import Cases, ModelDescription
from gcbm_serve.errors import DataError
from gcbm_serve.inference.explainer import Explainer
from gcbm_serve.records.contract import Outputs
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from gcbm_serve.tables.concept_columns import ConceptColumns

_ITEMS_AT_ONCE = 256


def with_facts(model: ModelDescription, columns: Sequence[str]) -> Callable[[Item], Item]:
    """An item's facts join its overrides. One that can't be read fails that row."""
    known, facts = ConceptColumns(model), [group.name for group in model.groups if group.fact]
    positions = {name: at for at, column in enumerate(columns) if (name := known.find(column)) in facts}
    if lacking := [name for name in facts if name not in positions]:
        notice(f"The input has no column for these facts, so the model does without: {', '.join(lacking)}.")

    def change(item: Item) -> Item:
        try:
            given = [known.overrides(str(name), item.cells[at]) for name, at in positions.items()]
        except DataError as error:
            return item._replace(fault=item.fault or f"Its fact {error}")
        overrides = {name: value for one in given for name, value in one.items()} | json.loads(
            item.overrides or "{}"
        )
        return item._replace(overrides=json.dumps(overrides)) if overrides else item

    return change


def case_columns(cases: Cases | None, chosen: str | None, columns: Sequence[str]) -> Cases | None:
    """Those of the table's `columns` that make its cases. By default they are named as in training."""
    names = Names(columns)
    if cases is None:
        if chosen:
            raise DataError("This model was not trained on cases, so it takes no --case-column.")
        return None
    if (
        column := names.require(chosen, "The input has no column")
        if chosen
        else names.find(cases.column or "")
    ):
        return Cases(column=column)
    if others := tuple(filter(None, map(names.find, cases.image_columns))):
        return Cases(image_columns=others)
    notice("The model was trained on cases, but here each image stands alone. --case-column joins them.")
    return None


def encode_cases(
    encoder: Encoder, explainer: Explainer, views_of: ViewsOf, items: Iterable[Item | None], start: int
) -> Generator[Encoded, None, None]:
    """An `Encoder` that gives each item the answer of its case. A view that can't be read fails it."""
    for batch in batched(filter(None, items), _ITEMS_AT_ONCE):
        cases = [[view._replace(cells=(), overrides=None) for view in views_of(item)] for item in batch]
        views = list(dict.fromkeys(chain(*cases)))
        with closing(encoder(views, start)) as pieces:
            faults, outputs = joined(list(pieces))
        fault_of = {view: f"{view.path}: {fault}" for view, fault in zip(views, faults, strict=True) if fault}
        row_of = {view: row for row, view in enumerate(view for view in views if view not in fault_of)}
        found = [
            item.fault or next(filter(None, map(fault_of.get, own)), None)
            for item, own in zip(batch, cases, strict=True)
        ]
        sound = ([row_of[view] for view in own] for own, fault in zip(cases, found, strict=True) if not fault)
        answers = [explainer.of_case(outputs.take(np.array(rows))) for rows in sound if outputs]
        yield Encoded(found, Outputs.joined(answers) if answers else None)
