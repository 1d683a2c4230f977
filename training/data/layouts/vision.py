"""The datasets that torchvision knows. Without public test labels, the validation set is the test."""

from pathlib import Path
from typing import Any

from filelock import FileLock
from PIL import Image
from scipy.io import loadmat
from scipy.io.matlab import MatReadError
from torchvision.datasets import CIFAR10, CIFAR100, Flowers102, ImageNet, Places365

from gcbm_serve.system.folders import atomic_folder
from gcbm_serve.system.storage import cache_folder
from gcbm_serve.system.terminal import progress
from training.data.reading.class_folders import Tree, read_class_folders
from training.data.records.listing import Entry, Listing, Request

_MARKER = ".unpacked"


def read_cifar(root: Path, request: Request) -> Listing:
    """CIFAR-10 or CIFAR-100 (Krizhevsky 2009), unpacked once into PNG files in the cache.

    The official files are pickles. torchvision opens them only if they match the published checksums.
    """
    official = CIFAR10 if (root / "batches.meta").is_file() else CIFAR100
    folder = cache_folder("datasets") / official.base_folder
    with FileLock(f"{folder}.lock"):
        if not (folder / _MARKER).exists():
            at_root = type(official.__name__, (official,), {"base_folder": ""})
            _unpack({"train": at_root(root, train=True), "test": at_root(root, train=False)}, folder)
    return read_class_folders(Tree(folder), request)


def _unpack(splits: dict[str, Any], folder: Path) -> None:
    total = sum(map(len, splits.values()))
    with atomic_folder(folder, _MARKER) as staged, progress("Unpacking images", total) as advance:
        for split, images in splits.items():
            for name in images.classes:
                (staged / split / name).mkdir(parents=True)
            for number, (pixels, label) in enumerate(zip(images.data, images.targets, strict=True)):
                Image.fromarray(pixels).save(staged / split / images.classes[label] / f"{number:05d}.png")
                advance(1)
        (staged / _MARKER).touch()


def read_flowers102(root: Path, request: Request) -> Listing:
    """Nilsback and Zisserman 2008. The classes are numbered, and torchvision has their names."""
    try:
        labels = loadmat(root / "imagelabels.mat")["labels"].ravel()
        members = loadmat(root / "setid.mat")
    except MatReadError as error:
        raise ValueError(error) from error
    entries = []
    for split, key in (("train", "trnid"), ("val", "valid"), ("test", "tstid")):
        for image in members[key].ravel().tolist():
            path = f"jpg/image_{image:05d}.jpg"
            entries.append(Entry(path, path, Flowers102.classes[labels[image - 1] - 1], split))
    return Listing(root, entries)


def read_imagenet(root: Path, request: Request) -> Listing:
    """ILSVRC 2012. torchvision unpacks the three official archives in place on first use."""
    sets = {"train": ImageNet(root, "train"), "test": ImageNet(root, "val")}
    # The synset's number stays in the name: "crane" is both a bird and a machine.
    synsets = zip(sets["train"].classes, sets["train"].wnids, strict=True)
    return _listed(root, sets, {at: f"{words[0]} ({synset})" for at, (words, synset) in enumerate(synsets)})


class _Places(Places365):  # type: ignore[misc]
    @property
    def images_dir(self) -> str:
        """The archive unpacks to `data_256`, which only torchvision's own download renames."""
        renamed: str = super().images_dir
        return renamed if Path(renamed).is_dir() else renamed.removesuffix("_standard")


def read_places365(root: Path, request: Request) -> Listing:
    """Places365-Standard (Zhou et al. 2017)."""
    small = not (root / "val_large").is_dir()
    sets = {"train": _Places(root, "train-standard", small), "test": Places365(root, "val", small)}
    # "/a/apartment_building/outdoor" is filed under its first letter.
    return _listed(
        root, sets, {at: name.split("/", 2)[-1] for name, at in sets["train"].class_to_idx.items()}
    )


def _listed(root: Path, sets: dict[str, Any], names: dict[int, str]) -> Listing:
    entries = []
    for split, images in sets.items():
        for file, label in images.imgs:
            path = Path(file).relative_to(root).as_posix()
            entries.append(Entry(path, path, names[label], split))
    return Listing(root, entries)
