"""A dataset with one folder for each class, perhaps with folders for the splits around or inside them."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from gcbm_serve.errors import DataError, quoted
from gcbm_serve.images.formats import NO_PICTURES, image_files, is_image_name, walk
from gcbm_serve.tables.cells import fold
from training.data.reading.stray_masks import masks_among
from training.data.records.dataset import split_mentioned, split_named
from training.data.records.findings import count, some, some_quoted
from training.data.records.listing import Entry, Listing, Request

# What datasets call the folders that hold one kind of file.
_KINDS = {
    *("images", "imgs", "img", "jpegimages", "masks", "labels", "annotations", "thumbnails"),
    "segmentations",
}
_FEW = 8
"""Among more classes than these, a `train` and a `test tube` are no surprise."""
_LEAST_CLUSTERS = 3  # One for each split.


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
    source, passed_over = tree.source, _passed_over(tree)
    of_class: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for path, (split, folders) in tree.filed.items():
        if folders:
            of_class[unicodedata.normalize("NFC", folders[0]), split][path] = folders[1:]
    loose = [path for path in tree.paths if not tree.filed.get(path, ("", []))[1]]
    if not tree.paths:
        others = f" Its files are not named as images: {_counted(passed_over)}." if passed_over else ""
        raise DataError(f"{source} holds no table, no images and no known dataset.{others}")
    if not of_class:
        splits = f", as {some_quoted(tree.splits)} are splits" if tree.splits else ""
        advice = "Add a table, or one folder for each class."
        raise DataError(f"{source} holds images but no classes{splits}. {advice}")
    if loose:
        request.warn(f"Left out {count(len(loose), 'image')} of no class: {some(loose, 3)}.")
    if passed_over:
        files = count(passed_over.total(), "file")
        message = f"Passed over {files} not named as images: {_counted(passed_over)}"
        if request.settings.skip_bad or all(kind.endswith(NO_PICTURES) for kind in passed_over):
            request.note(message)
        else:
            request.doubt(f"{message}. Convert any pictures to PNG or JPEG, or go on with --skip-bad.")
    if not request.settings.classes:
        _doubt_classes(tree, request)
    request.note(f"Read {source}: one folder for each class")
    return Listing(source, _entries(tree, of_class, request))


def _entries(
    tree: Tree, of_class: Mapping[tuple[str, str], Mapping[str, list[str]]], request: Request
) -> list[Entry]:
    """`of_class` has, for each class and split, its files with the subfolders that they are in."""
    entries: dict[str, Entry] = {}
    masks, too_few = set(), set()
    for (label, split), files in of_class.items():
        masks |= masks_among(tree.source, list(files))
        images = {path: folders for path, folders in files.items() if path not in masks}
        shared = len(os.path.commonprefix(list(images.values())))  # noqa: RUF071 - they are lists
        clusters = {path: "".join(folders[shared : shared + 1]) for path, folders in images.items()}
        if (
            split in ("", "train")
            and all(clusters.values())
            and len(set(clusters.values())) < _LEAST_CLUSTERS
        ):
            too_few.add(label)
            clusters = dict.fromkeys(clusters, "")
        entries |= {path: Entry(path, path, label, split, cluster) for path, cluster in clusters.items()}
    if masks:
        request.note(f"Left out {count(len(masks), 'mask')} among the images: {some(sorted(masks), 3)}")
    if subfolders := sorted({entry.cluster for entry in entries.values()} - {""}):
        request.note(f"The images of a subfolder stay in one split: {some_quoted(subfolders, 3)}")
    if too_few:
        request.warn(f"Too few subfolders to keep each in one split, in: {some_quoted(sorted(too_few))}.")
    return [entries[path] for path in tree.paths if path in entries]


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
    shared = [name for name, around in inner.items() if 2 * len(around) > len(tree.classes) > 1]
    shared = sorted(quoted(name) for name in shared if fold(name) not in _KINDS)
    if _KINDS.intersection(map(fold, tree.classes)):
        but = "some are named for a kind of file"
    elif not tree.splits and len(tree.classes) <= _FEW and _sound_like_splits(tree.classes):
        but = "some are named as splits"
    elif len(shared) > 1:
        but = f"they hold the same subfolders: {some(shared)}"
    else:
        return
    request.doubt(
        f"Took the folders {names} for classes, but {but}. Name the classes with --classes, "
        "or list the images in a table."
    )


def _passed_over(tree: Tree) -> Counter[str]:
    """By extension, the other files in the subfolders."""
    images = set(tree.paths)
    others = (p for p, _ in walk(str(tree.source)) if "/" in p and p not in images and not is_image_name(p))
    return Counter(
        "folders that can't be listed" if p.endswith("/") else PurePosixPath(p).suffix.lower() for p in others
    )


def _counted(kinds: Counter[str]) -> str:
    return some([f"{number:,} {kind or 'with no extension'}" for kind, number in kinds.most_common()])
