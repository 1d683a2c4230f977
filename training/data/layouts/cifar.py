"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), which torchvision unpacks once into PNG files in the cache.

The official files are pickles. torchvision opens them only if they match the published checksums.
"""

from pathlib import Path
from typing import Any

from filelock import FileLock
from PIL import Image
from torchvision.datasets import CIFAR10, CIFAR100

from gcbm_serve.system.storage import atomic_folder, cache_folder
from gcbm_serve.system.terminal import progress
from training.data.listing import Listing, Request
from training.data.reading.class_folders import read_class_folders

_MARKER = ".unpacked"


def read_10(root: Path, request: Request) -> Listing:
    return _read(CIFAR10, root, request)


def read_100(root: Path, request: Request) -> Listing:
    return _read(CIFAR100, root, request)


def _read(official: Any, root: Path, request: Request) -> Listing:
    folder = cache_folder("datasets") / official.base_folder
    with FileLock(f"{folder}.lock"):
        if not (folder / _MARKER).exists():
            in_place = type(official.__name__, (official,), {"base_folder": ""})
            _unpack({"train": in_place(root, train=True), "test": in_place(root, train=False)}, folder)
    return read_class_folders(folder, request)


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
