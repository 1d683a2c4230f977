"""Chest X-rays and skin lesions, whose labels come in tables."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from gcbm_serve.errors import DataError
from gcbm_serve.images.formats import image_files
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables import Table, open_table
from gcbm_serve.tables.cells import parse_probability
from training.data.records.findings import count
from training.data.records.listing import ConceptLabels, Entry, Listing, Request

CLASSES = {
    "cardiac and mediastinal": ("Enlarged Cardiomediastinum", "Cardiomegaly", "Edema"),
    "lung parenchymal": ("Lung Opacity", "Lung Lesion", "Consolidation", "Pneumonia"),
    "pleural and structural": ("Atelectasis", "Pneumothorax", "Pleural Effusion", "Pleural Other"),
}
_OBSERVATIONS = [name for names in CLASSES.values() for name in names]
# Positive, negative and uncertain. A blank, which the report didn't mention, counts as negative.
_MEANING = {1: 1.0, 0: 0.0, -1: math.nan}

_DIAGNOSES = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")
_TEST_TABLE = "ISIC2018_Task3_Test_GroundTruth"
_WITHDRAWN = "ISIC_0035068"


def read_chexpert(root: Path, request: Request) -> Listing:
    """CheXpert (Irvin et al. 2019), with the three classes of the Graph CBM paper, appendix C."""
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
                entries.append(Entry(table.origin(row), "/".join(parts), label, split, cluster=parts[1]))
                values.append(seen)
    request.note(f"Left out {count(without_class, 'image')} with no finding of any class")
    matrix = np.array(values, np.float32).reshape(-1, len(_OBSERVATIONS))
    return Listing(root, entries, ConceptLabels(ConceptSchema.from_names(_OBSERVATIONS), matrix))


def _class_of(seen: dict[str, float]) -> str | None:
    """The class with the most positive findings, and the first of a tie.

    The paper takes "the most significant abnormality" and doesn't say how.
    """
    positives = {label: sum(seen[name] == 1 for name in names) for label, names in CLASSES.items()}
    return max(positives, key=positives.__getitem__) if any(positives.values()) else None


def read_ham10000(root: Path, request: Request) -> Listing:
    """HAM10000 (Tschandl et al. 2018), grouped by lesion. ISIC 2018's test set is the test, if present."""
    tables = {min(root.glob("HAM10000_metadata*")): "train"}
    answers = [*root.glob(f"{_TEST_TABLE}.*"), *root.glob(f"{_TEST_TABLE}/{_TEST_TABLE}.*")]
    if test := min((file for file in answers if file.suffix != ".zip"), default=None):
        tables[test] = "test"
    # The images come in several archives, which people unpack side by side or into one folder.
    path_of = {PurePosixPath(path).stem: path for path in image_files(request.settings.images or root, 3)}
    entries = []
    for file, split in tables.items():
        with open_table(file, file.name) as table:
            for origin, image, diagnosis, lesion in _lesions(table):
                if image == _WITHDRAWN and image not in path_of:
                    request.note(f"Left out {image}, which was withdrawn from the test set")
                else:
                    entries.append(
                        Entry(origin, path_of.get(image, f"{image}.jpg"), diagnosis, split, lesion)
                    )
    return Listing(root, entries)


def _lesions(table: Table) -> Iterator[tuple[str, str, str, str]]:
    """Each row's origin, image, diagnosis and lesion. ISIC's own tables have a column for each diagnosis."""
    image, dx, lesion = table.image_column(), table.find_column(["dx"]), table.find_column(["lesion id"])
    one_hot = {name: table.column(name) for name in _DIAGNOSES} if dx is None else {}
    for row in table:
        ticked = [name for name, at in one_hot.items() if parse_probability(row.cells[at]) == 1]
        if dx is None and len(ticked) != 1:
            raise DataError(f"{table.origin(row)}: {len(ticked)} diagnoses are set, not one.")
        diagnosis = ticked[0] if dx is None else row.cells[dx]
        yield table.origin(row), row.cells[image], diagnosis, "" if lesion is None else row.cells[lesion]
