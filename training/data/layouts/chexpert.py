"""CheXpert (Irvin et al. 2019), with the three classes of the Graph CBM paper, appendix C."""

import math
from pathlib import Path

import numpy as np

from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.tables import open_table
from training.data.findings import count
from training.data.listing import ConceptLabels, Entry, Listing, Request

CLASSES = {
    "cardiac and mediastinal": ("Enlarged Cardiomediastinum", "Cardiomegaly", "Edema"),
    "lung parenchymal": ("Lung Opacity", "Lung Lesion", "Consolidation", "Pneumonia"),
    "pleural and structural": ("Atelectasis", "Pneumothorax", "Pleural Effusion", "Pleural Other"),
}
_OBSERVATIONS = [name for names in CLASSES.values() for name in names]
# Positive, negative and uncertain. A blank, which the report didn't mention, counts as negative.
_MEANING = {1: 1.0, 0: 0.0, -1: math.nan}


def read(root: Path, request: Request) -> Listing:
    entries, values, without_class = [], [], 0
    # The official test labels are not in the download, so the radiologists' validation set is the test.
    for file, split in (("train.csv", "train"), ("valid.csv", "test")):
        with open_table(root / file, file) as table:
            image, columns = table.column("Path"), [table.column(name) for name in _OBSERVATIONS]
            for row in table:
                seen = [_MEANING[int(float(row.cells[at] or 0))] for at in columns]
                label = _class_of(dict(zip(_OBSERVATIONS, seen, strict=True)))
                if label is None:
                    without_class += 1
                    continue
                # Paths start with the archive's name, which the folder may no longer have.
                parts = row.cells[image].split("/")[-4:]
                entries.append(Entry(table.place(row), "/".join(parts), label, split, group=parts[1]))
                values.append(seen)
    request.findings.notes.append(f"Left out {count(without_class, 'image')} with no finding of any class")
    matrix = np.array(values, np.float32).reshape(-1, len(_OBSERVATIONS))
    return Listing(root, entries, ConceptLabels(ConceptSchema.from_names(_OBSERVATIONS), matrix))


def _class_of(seen: dict[str, float]) -> str | None:
    """The class with the most positive findings, and the first of a tie.

    The paper takes "the most significant abnormality" and doesn't say how.
    """
    positives = {label: sum(seen[name] == 1 for name in names) for label, names in CLASSES.items()}
    return max(positives, key=positives.__getitem__) if any(positives.values()) else None
