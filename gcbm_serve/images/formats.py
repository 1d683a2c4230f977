"""Which files are images, and the one walk through a folder to find them."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    decoder: str
    """Pillow's name for it. Pillow knows many more, some through outside programs: only these are tried."""
    suffixes: tuple[str, ...]
    """They tell which files of a folder are images. The decoder goes by the content."""


FORMATS = (
    Format("JPEG", "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif")),
    Format("PNG", "PNG", (".png",)),
    Format("WebP", "WEBP", (".webp",)),
    Format("TIFF", "TIFF", (".tif", ".tiff")),
    Format("BMP", "BMP", (".bmp",)),
    Format("GIF", "GIF", (".gif",)),
    Format("HEIC", "HEIF", (".heic", ".heif")),
    Format("AVIF", "AVIF", (".avif",)),
)
IMAGE_SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes)


def is_image_name(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def is_visible(name: str) -> bool:
    """False for the hidden files and folders that systems and editors leave among a user's own."""
    return not name.startswith((".", "__MACOSX", "~$"))


def walk(
    folder: str, depth: float = math.inf, above: tuple[str, ...] = ()
) -> Iterator[tuple[str, os.DirEntry[str] | OSError]]:
    """The visible files at most `depth` names below `folder`, by their paths from it, in no order.

    A subfolder that can't be listed comes with its error. Unlike `os.walk`, this never holds all of a
    folder's names.
    """
    real = os.path.realpath(folder)
    if real in above:
        return  # A link back up the tree.
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if is_visible(entry.name)):
            if not _is_folder(entry):
                yield entry.name, entry
            elif depth > 1:
                try:
                    for path, found in walk(entry.path, depth - 1, (*above, real)):
                        yield f"{entry.name}/{path}", found
                except OSError as error:
                    yield f"{entry.name}/", error


def image_files(folder: Path, depth: float = math.inf) -> list[str]:
    """The images that `walk` finds, in order. A folder that several links lead to counts once."""
    names: dict[tuple[str, ...], list[str]] = {}
    with suppress(OSError):
        for path, _ in walk(str(folder), depth):
            if is_image_name(path):
                names.setdefault(tuple(path.split("/")[:-1]), []).append(path)
    first = {folder.joinpath(*parts).resolve(): parts for parts in sorted(names, reverse=True)}
    return [path for parts in sorted(first.values()) for path in sorted(names[parts])]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False
