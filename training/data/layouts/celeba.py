"""CelebA (Liu et al. 2015), made into a task with too few concepts as in the ViP-CBM paper, section 4.1."""

from pathlib import Path

import numpy as np

from gcbm_serve.records.concepts import ConceptSchema
from training.data.records.dataset import SPLITS
from training.data.records.listing import ConceptLabels, Entry, Listing, Request

_CLASS_ATTRIBUTES = 8
_CONCEPTS = 6


def read(root: Path, request: Request) -> Listing:
    """The eight most balanced attributes spell the class in binary. The first six are the concepts."""
    # The official download has three folders, and torchvision's has none.
    anno, evaluation, img = ("Anno/", "Eval/", "Img/") if (root / "Anno").is_dir() else ("", "", "")
    _, header, *lines = (root / f"{anno}list_attr_celeba.txt").read_text("utf-8").strip().splitlines()
    names = header.split()
    present = np.loadtxt(lines, np.int8, usecols=range(1, len(names) + 1), ndmin=2) == 1
    chosen = np.argsort(np.abs(present.mean(axis=0) - 0.5), kind="stable")[:_CLASS_ATTRIBUTES]
    digits = present[:, chosen].astype(np.uint8)
    request.note(f"A class's digits are {', '.join(names[at] for at in chosen)}")

    partition = (root / f"{evaluation}list_eval_partition.txt").read_text("utf-8").strip().splitlines()
    split_of = {file: SPLITS[int(number)] for file, number in map(str.split, partition)}
    files = (line.split(maxsplit=1)[0] for line in lines)
    entries = [
        Entry(
            origin=f"list_attr_celeba.txt, row {row}",
            path=f"{img}img_align_celeba/{file}",
            label="".join(map(str, bits)),
            split=split_of[file],
        )
        for row, (file, bits) in enumerate(zip(files, digits.tolist(), strict=True), start=3)
    ]
    schema = ConceptSchema.from_names(names[at] for at in chosen[:_CONCEPTS])
    return Listing(root, entries, ConceptLabels(schema, digits[:, :_CONCEPTS].astype(np.float32)))
