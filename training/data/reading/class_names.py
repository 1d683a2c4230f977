"""`--classes`: which classes are kept, and under which names."""

from collections.abc import Iterable

from gcbm_serve.errors import DataError, did_you_mean, quoted
from gcbm_serve.tables.cells import Names
from training.data.records.findings import some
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
            label = known.find(text)
            new = name if old and old != choice else label
            if label and new and names.setdefault(label, new) != new:
                raise DataError(
                    f"--classes puts {quoted(label)} in both {quoted(names[label])} and {quoted(new)}."
                )
            if label is None and not request.classes:
                hint = did_you_mean(text, present)
                raise DataError(f"--classes names {quoted(text)}, which is no class of the data.{hint}")
    # Other data for the same model may already use the new names.
    names = {label: label for label in present if Names(request.classes).find(label)} | names
    if dropped := [quoted(label) for label in present if label not in names]:
        request.findings.notes.append(f"Left out, as --classes doesn't name them: {some(dropped)}")
    return names
