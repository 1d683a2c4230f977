"""The Graph CBM paper's concepts in words. Its own selections are not published, so they are made again."""

import json
from itertools import chain
from pathlib import Path

from gcbm_serve.errors import DataError
from gcbm_serve.system.storage import cache_folder, write_text
from training.models.inputs import Inputs
from training.words.selection import select_submodular

LF_CBM = "Label-free-CBM/data/concept_sets/{}_filtered.txt"
LABO = "LaBo/selected_concepts/{}.json"


def candidates(published: Path) -> Path:
    """A list that `gcbm train` reads. LaBo's has phrases for each class."""
    if not published.is_file():
        raise DataError(f"There is no {published}. Clone the concept lists that docs/papers.md names.")
    if published.suffix != ".json":
        return published
    path = cache_folder("papers") / f"{published.stem}.txt"
    write_text(path, "\n".join(chain(*json.loads(published.read_bytes()).values())))
    return path


def selected(inputs: Inputs, count: int) -> Inputs:
    """With at most so many concepts, which the training images choose."""
    assert inputs.space is not None
    every = range(len(inputs.dataset.schema.concepts))
    return inputs.with_concepts(select_submodular(inputs.dataset, inputs.space, every, count, 1))
