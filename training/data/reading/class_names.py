"""`--classes`: which classes are kept, and under which names."""

from collections.abc import Iterable

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.tables.cells import Names
from training.data.records.findings import some_quoted
from training.data.records.listing import Request


def chosen_classes(labels: Iterable[str], request: Request) -> dict[str, str]:
    """The new name of each of the data's `labels` that is kept.

    Each choice is a label, or `NAME=LABEL`, or `NAME=LABEL,LABEL`. A blank stays, to be reported as one.
    """
    present = sorted(set(labels) - {""})
    known, names = Names(present), {"": ""}
    for choice in request.settings.classes:
        name, _, old = (choice, "", choice) if known.find(choice) else map(str.strip, choice.partition("="))
        for text in [old] if known.find(old) else [one.strip() for one in (old or name).split(",")]:
            if request.classes and not known.find(text):
                continue  # Other data for a model need not have all of its classes.
            label = known.require(text, "For --classes, the data has no class")
            new = name if old and old != choice else label
            if new and names.setdefault(label, new) != new:
                both = f"{quoted(names[label])} and {quoted(new)}"
                raise DataError(f"--classes puts {quoted(label)} in both {both}.")
    # Other data for the same model may already use the new names.
    names = {label: label for label in present if Names(request.classes).find(label)} | names
    if dropped := [label for label in present if label not in names]:
        request.note(f"Left out, as they are not among the chosen classes: {some_quoted(dropped)}")
    return names
