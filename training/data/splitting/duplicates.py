"""Finding the copies of an image, by their names and bytes, while reading as little as possible."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from gcbm_serve.system.storage import file_sha256

_AUGMENTED = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{20,}\.\w+$")  # As Roboflow names what it makes of a file.


def original_of(path: str) -> str:
    """The name of the file that this is an augmented copy of, or ""."""
    return found[1] if (found := _AUGMENTED.search(path)) else ""


def identical_files(root: Path, paths: Sequence[str]) -> list[list[int]]:
    """The sets of rows that name the same file or the same bytes. A missing file equals only itself."""
    rows_of: dict[str, list[int]] = defaultdict(list)
    for row, path in enumerate(paths):
        rows_of[path].append(row)
    alike = [list(rows_of)]
    for trait in (_size, _first_block, file_sha256):
        alike = [same for candidates in alike for same in _sharing(trait, root, candidates)]
    sets = [sorted(row for path in same for row in rows_of.pop(path)) for same in alike]
    return sorted(sets + [rows for rows in rows_of.values() if len(rows) > 1])


def _sharing(trait: Callable[[Path], Hashable], root: Path, paths: list[str]) -> list[list[str]]:
    having: dict[Hashable, list[str]] = defaultdict(list)
    for path in paths:
        try:
            if value := trait(root / path):
                having[value].append(path)
        except (OSError, ValueError):
            continue  # The image check reports it, where images are needed.
    return [same for same in having.values() if len(same) > 1]


def _size(file: Path) -> int:
    return file.stat().st_size


def _first_block(file: Path) -> bytes:
    with file.open("rb") as stream:
        return hashlib.sha256(stream.read(4096)).digest()
