"""Birds and mammals, whose classes and attributes are listed in numbered text files."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import DataError
from gcbm_serve.images.formats import image_files
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.tables.text import read_lines
from training.data.records.listing import ConceptLabels, Entry, Listing, Request

# Positions among the 312 attributes. The list is fixed: repeating Koh's selection gives other counts.
# fmt: off
KOH_112 = (
    1, 4, 6, 7, 10, 14, 15, 20, 21, 23, 25, 29, 30, 35, 36, 38, 40, 44, 45, 50, 51, 53, 54, 56, 57, 59, 63,
    64, 69, 70, 72, 75, 80, 84, 90, 91, 93, 99, 101, 106, 110, 111, 116, 117, 119, 125, 126, 131, 132, 134,
    145, 149, 151, 152, 153, 157, 158, 163, 164, 168, 172, 178, 179, 181, 183, 187, 188, 193, 194, 196, 198,
    202, 203, 208, 209, 211, 212, 213, 218, 220, 221, 225, 235, 236, 238, 239, 240, 242, 243, 244, 249, 253,
    254, 259, 260, 262, 268, 274, 277, 283, 289, 292, 293, 294, 298, 299, 304, 305, 308, 309, 310, 311,
)
# fmt: on

_NOT_VISIBLE = 1
# By certainty id: not visible, guessing, probably, definitely. The numbers are those that Koh et
# al.'s code gives to an attribute that was seen.
_WEIGHTS = np.array([np.nan, 0, 0.5, 0.75, 1], np.float32)


def read_cub(root: Path, request: Request) -> Listing:
    """CUB-200-2011 (Wah et al. 2011), with the 112 class-level concepts of Koh et al. 2020."""
    files = _read_numbered(root / "images.txt")
    class_names = _read_numbered(root / "classes.txt")
    class_of = _read_numbered(root / "image_class_labels.txt")
    is_train = _read_numbered(root / "train_test_split.txt")
    class_ids = np.array([int(class_of[image]) for image in files], np.intp)
    entries = [
        Entry(
            origin=f"images.txt, row {row}",
            path=f"images/{file}",
            label=class_names[int(class_of[image])],
            split="train" if int(is_train[image]) else "test",
        )
        for row, (image, file) in enumerate(files.items(), start=1)
    ]
    if request.settings.concepts or request.settings.class_concepts:
        return Listing(root, entries)

    # The archive unpacks attributes.txt beside the dataset's folder, and people move it inside.
    candidates = [folder / "attributes.txt" for folder in (root, root / "attributes", root.absolute().parent)]
    attributes = _read_numbered(next(filter(Path.is_file, candidates), candidates[0]))
    schema = ConceptSchema.from_names(attributes[position + 1] for position in KOH_112)
    per_image = root / "attributes/image_attribute_labels.txt"
    if per_image.is_file():
        request.note("Concepts are each class's majority vote over its training images")
        present, certainty = _read_votes(per_image, list(files))
        trained = np.array([entry.split == "train" for entry in entries])
        values = _majority(present, certainty, class_ids, trained)
        return Listing(root, entries, ConceptLabels(schema, values, _WEIGHTS[certainty]))
    request.note("Concepts are those seen in at least half of a class's images")
    percent = np.loadtxt(root / "attributes/class_attribute_labels_continuous.txt", ndmin=2)
    values = (percent[:, KOH_112] >= 50).astype(np.float32)[class_ids - 1]
    return Listing(root, entries, ConceptLabels(schema, values))


def _read_votes(path: Path, images: list[int]) -> tuple[NDArray[np.bool_], NDArray[np.int8]]:
    """Presence and certainty id, `[N, 112]` each."""
    # Only four columns are read: some lines of the official file have a stray sixth.
    image, attribute, *answers = np.loadtxt(path, np.int32, usecols=range(4), ndmin=2).T
    votes = np.zeros((2, max(image.max(), *images) + 1, 312), np.int8)
    votes[1] = _NOT_VISIBLE
    votes[:, image, attribute - 1] = answers
    present, certainty = votes[:, images][:, :, KOH_112]
    return present == 1, certainty


def _majority(
    present: NDArray[np.bool_],
    certainty: NDArray[np.int8],
    class_ids: NDArray[np.intp],
    trained: NDArray[np.bool_],
) -> NDArray[np.float32]:
    """Koh's vote, `[N, 112]`: an absence that was not visible doesn't count, and a tie is present."""
    absent = ~present & (certainty != _NOT_VISIBLE)
    values = np.zeros(present.shape, np.float32)
    for class_id in np.unique(class_ids):
        voters = trained & (class_ids == class_id)
        values[class_ids == class_id] = present[voters].sum(axis=0) >= absent[voters].sum(axis=0)
    return values


def read_awa2(root: Path, request: Request) -> Listing:
    """Animals with Attributes 2 (Xian et al. 2018). Its own split holds out whole classes: none is given."""
    row_of = {name: number - 1 for number, name in _read_numbered(root / "classes.txt").items()}
    schema = ConceptSchema.from_names(_read_numbered(root / "predicates.txt").values())
    matrix = np.loadtxt(root / "predicate-matrix-binary.txt", np.float32, ndmin=2)
    if matrix.shape != (len(row_of), len(schema.concepts)):
        raise ValueError("predicate-matrix-binary.txt doesn't fit classes.txt and predicates.txt")
    images = request.settings.images or root
    paths = [f"JPEGImages/{path}" for path in image_files(images / "JPEGImages")]
    entries = [Entry(path, path, path.split("/")[1]) for path in paths]
    concepts = ConceptLabels(schema, matrix).take([row_of[entry.label] for entry in entries])
    return Listing(root, entries, concepts)


def _read_numbered(path: Path) -> dict[int, str]:
    """A file with a number and a value on each line."""
    values = {}
    for row, line in enumerate(read_lines(path), start=1):
        match line.split(maxsplit=1):
            case []:
                continue
            case [number, value] if number.isdecimal():
                values[int(number)] = value.strip()
            case _:
                raise DataError(f"{path}, row {row}: expected a number and a value.")
    return values
