"""A dataset with one folder for each class, perhaps with folders for the splits around or inside them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import image_files, is_image_name, walk
from gcbm_serve.tables.cells import fold
from training.data.records.dataset import split_mentioned, split_named
from training.data.records.findings import count, some, some_quoted
from training.data.records.listing import Entry, Listing, Request

# What datasets call the folders that hold one kind of file.
_KINDS = {
    *("images", "imgs", "img", "jpegimages", "masks", "labels", "annotations", "thumbnails"),
    "segmentations",
}
_NO_PICTURES = {
    *(".txt", ".md", ".json", ".xml", ".yaml", ".yml", ".csv", ".tsv", ".xlsx", ".db", ".ini", ".xmp"),
}
_FEW = 8
"""Among more classes than these, a `train` and a `test tube` are no surprise."""


class Tree:
    """The images below a folder, each with the folders around it that are neither a wrapper nor a split."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.paths = image_files(source)
        self.top, below = _unwrapped({path: path.split("/")[:-1] for path in self.paths})
        self.splits = _split_folders(below.values())
        """By the name of each folder in `top` that is a split, which one."""
        self.filed: dict[str, tuple[str, list[str]]] = {}
        for name, split in self.splits.items():
            inside = {path: folders[1:] for path, folders in below.items() if folders[:1] == [name]}
            self.filed |= {path: (split, folders) for path, folders in _unwrapped(inside)[1].items()}
        if not self.splits:
            inner = {path: split_named("".join(folders[1:2])) for path, folders in below.items() if folders}
            by_split = all(inner.values())
            self.filed = {
                p: (s, below[p][:1]) if s and by_split else ("", below[p]) for p, s in inner.items()
            }
        self.classes = {folders[0] for _, folders in self.filed.values() if folders}

    @property
    def has_classes(self) -> bool:
        return len(self.classes) > 1 and not _KINDS.issuperset(map(fold, self.classes))


def read_class_folders(tree: Tree, request: Request) -> Listing:
    source, passed_over = tree.source, _passed_over(tree.source)
    entries, loose = [], []
    for path in tree.paths:
        split, folders = tree.filed.get(path, ("", []))
        if folders:
            entries.append(Entry(path, path, unicodedata.normalize("NFC", folders[0]), split))
        else:
            loose.append(path)
    if not tree.paths:
        others = f" Its files are not named as images: {_counted(passed_over)}." if passed_over else ""
        raise DataError(f"{source} holds no table, no images and no known dataset.{others}")
    if not entries:
        splits = f", as {some_quoted(tree.splits)} are splits" if tree.splits else ""
        advice = "Add a table, or one folder for each class."
        raise DataError(f"{source} holds images but no classes{splits}. {advice}")
    if loose:
        request.warn(f"Left out {count(len(loose), 'image')} of no class: {some(loose, 3)}.")
    if passed_over:
        files = count(passed_over.total(), "file")
        message = f"Passed over {files} not named as images: {_counted(passed_over)}"
        if _NO_PICTURES.issuperset(passed_over):
            request.note(message)
        else:
            request.doubt(f"{message}. Convert those that are pictures to PNG or JPEG, and move the others.")
    _doubt_classes(tree, request)
    request.note(f"Read {source}: one folder for each class")
    return Listing(source, entries)


def _unwrapped(folders: dict[str, list[str]]) -> tuple[list[str], dict[str, list[str]]]:
    """A lone folder around everything, such as `images`, is no class. Gives those, and what lies below."""
    top: list[str] = []
    while all(len(names) > 1 for names in folders.values()):
        first = {names[0] for names in folders.values()}
        if len(first) != 1 or split_named(min(first)):
            break
        top += first
        folders = {path: names[1:] for path, names in folders.items()}
    return top, folders


def _split_folders(paths: Iterable[Sequence[str]]) -> dict[str, str]:
    """`train` may be a class, and so may `test tube`, unless they hold folders or stand alone."""
    holds_folders: dict[str, bool] = defaultdict(bool)
    for folders in filter(None, paths):
        holds_folders[folders[0]] |= len(folders) > 1
    splits = {name: split for name in holds_folders if (split := split_named(name) or split_mentioned(name))}
    stand_alone = len(splits) == len(holds_folders)
    if _sound_like_splits(splits) and (stand_alone or any(map(holds_folders.get, splits))):
        return dict(splits)
    named = {name: split for name, split in splits.items() if split_named(name)}
    mostly_named = _sound_like_splits(named) and 2 * len(named) > len(holds_folders)
    return dict(named) if mostly_named or any(map(holds_folders.get, named)) else {}


def _sound_like_splits(names: Iterable[str]) -> bool:
    splits = {split_named(name) or split_mentioned(name) for name in names} - {None}
    return len(splits) > 1 and "train" in splits


def _doubt_classes(tree: Tree, request: Request) -> None:
    names = some(sorted(map(quoted, tree.classes)))
    inner: dict[str, set[str]] = defaultdict(set)
    for _, folders in tree.filed.values():
        if len(folders) > 1:
            inner[folders[1]].add(folders[0])
    shared = sorted(quoted(name) for name, around in inner.items() if 2 * len(around) > len(tree.classes) > 1)
    if _KINDS.intersection(map(fold, tree.classes)):
        request.doubt(f"Took the folders {names} for classes, but some are named for a kind of file.")
    elif not tree.splits and len(tree.classes) <= _FEW and _sound_like_splits(tree.classes):
        request.doubt(f"Took the folders {names} for classes, but some are named as splits.")
    elif len(shared) > 1:
        request.doubt(
            f"Took the folders {names} for classes, but they hold the same subfolders: {some(shared)}. "
            "If those are the classes, list the images in a table."
        )


def _passed_over(source: Path) -> Counter[str]:
    """By extension, the other files in the subfolders."""
    others = (path for path, _ in walk(str(source)) if "/" in path and not is_image_name(path))
    return Counter(
        "folders that can't be listed" if p.endswith("/") else PurePosixPath(p).suffix.lower() for p in others
    )


def _counted(kinds: Counter[str]) -> str:
    return some([f"{number:,} {kind or 'with no extension'}" for kind, number in kinds.most_common()])
