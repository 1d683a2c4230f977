"""Animals with Attributes 2 (Xian et al. 2018): 50 classes, each with 85 yes/no attributes."""

from pathlib import Path

import numpy as np

from gcbm_serve.model.concepts import ConceptSchema
from training.data.layouts.index_files import read_numbered
from training.data.listing import ConceptLabels, Entry, Listing, Request
from training.data.reading.locate import image_files


def read(root: Path, request: Request) -> Listing:
    """The official split holds out whole classes for zero-shot learning, so none is given here."""
    row_of = {name: number - 1 for number, name in read_numbered(root / "classes.txt").items()}
    schema = ConceptSchema.from_names(read_numbered(root / "predicates.txt").values())
    matrix = np.loadtxt(root / "predicate-matrix-binary.txt", np.float32, ndmin=2)
    if matrix.shape != (len(row_of), len(schema.concepts)):
        raise ValueError("predicate-matrix-binary.txt doesn't fit classes.txt and predicates.txt")
    images = request.settings.images or root
    paths = [f"JPEGImages/{path}" for path in image_files(images / "JPEGImages")]
    entries = [Entry(path, path, path.split("/")[1]) for path in paths]
    concepts = ConceptLabels(schema, matrix).take([row_of[entry.label] for entry in entries])
    return Listing(root, entries, concepts)
