"""What people call the splits, in cells and in the names of files and folders."""

import re

from gcbm_serve.tables.cells import fold
from training.data.dataset import Split

_SPLIT_OF: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "holdout"), "test"),
}


def split_named(text: str) -> Split | None:
    return _SPLIT_OF.get(fold(text).removesuffix(" set"))


def split_mentioned(name: str) -> Split | None:
    """The one split among the words of a name such as `pbc_attr_v1_train`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {split for word in words if (split := split_named(word))}
    return splits.pop() if len(splits) == 1 else None
