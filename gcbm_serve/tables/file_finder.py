"""Finding the files that a table means, when its paths don't lead straight to them."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from gcbm_serve.images.formats import is_image_file, walk

_SEARCH_DEPTH = 4
"""A table may lie in a home folder, all of which is too much to search."""

_ABSOLUTE = re.compile("/|[a-z]:/")
_SERVED = re.compile(r"[a-z][a-z0-9]+://|/data/(upload|local-files)/")
_UPLOAD_MARK = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an uploaded file's name.
_NUMBERED = re.compile(r"(.*/|)0*(\d+)(?:\.0|(\.[a-z]\w*))?")

# The ways in which a written path can fit a file.
_ENDING, _WHOLE, _NUMBER, _NAME = range(4)
_Clue = tuple[int, str]


def is_file(root: Path, path: str) -> bool:
    """Unlike `Path.is_file`, this also takes a name that is too long or may not be looked at."""
    return os.path.isfile(root / path)  # noqa: PTH113


def likeliest_root(folder: Path, sample: Sequence[str]) -> Path:
    """What the paths of a table in `folder` start from: that, the one above it, or the working folder."""
    roots = (folder, folder.absolute().parent, Path.cwd())
    return next((root for root in roots if any(is_file(root, path) for path in sample)), folder)


def find_images(root: Path, lost: Iterable[str], *, anywhere: bool) -> dict[str, list[str]]:
    """For each of the `lost` paths, the images below `root` that it may mean.

    `anywhere` is for a table none of whose paths is right. If others are, a namesake elsewhere is no match.
    """
    clues = {path: list(_clues_in(_plain(path))) for path in lost}
    files: dict[_Clue, dict[str, str]] = {clue: {} for some in clues.values() for clue in some}
    with suppress(OSError):
        for file, entry in walk(str(root), _SEARCH_DEPTH) if files else ():
            fitting = files.keys() & _clues_to(_plain(file))
            if fitting and not isinstance(entry, OSError) and is_image_file(Path(entry)):
                for clue in fitting:
                    if anywhere or clue[0] in (_WHOLE, _NAME) or file.count("/") == clue[1].count("/"):
                        real = os.path.join(os.path.realpath(os.path.dirname(entry)), entry.name)  # noqa: PTH118, PTH120
                        files[clue][real] = min(file, files[clue].get(real, file))  # Links lead to it too.
    return {
        path: next((sorted(files[clue].values()) for clue in some if files[clue]), [])
        for path, some in clues.items()
    }


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _clues_in(path: str) -> Iterator[_Clue]:
    """What a written path says of its file, the surest first."""
    if _SERVED.match(path):
        with suppress(ValueError):
            url = urlsplit(path)
            served = _plain(parse_qs(url.query).get("d", [unquote(url.path)])[0]).replace("\\", "/")
            name = served.rpartition("/")[2]
            yield from ((_WHOLE, ending) for ending in _endings(served))
            yield _ENDING, served
            yield from ((_NAME, _as_uploaded(one)) for one in (name, _UPLOAD_MARK.sub("", name)))
    elif _ABSOLUTE.match(path):
        # A path of another machine: the whole of a file's path here must be the end of it.
        yield from ((_WHOLE, ending) for ending in _endings(path))
    else:
        yield _ENDING, path
        yield from _by_number(path)


def _clues_to(file: str) -> Iterator[_Clue]:
    yield from ((_WHOLE, file), (_NAME, _as_uploaded(file.rpartition("/")[2])))
    for ending in _endings(file):
        for spelling in (ending, ending.rpartition(".")[0]):
            yield _ENDING, spelling
            yield from _by_number(spelling)


def _endings(path: str) -> Iterator[str]:
    return (path.split("/", cuts)[-1] for cuts in range(path.count("/") + 1))


def _by_number(path: str) -> Iterator[_Clue]:
    """A spreadsheet turns the name 00007 into 7, and pandas into 7.0."""
    if match := _NUMBERED.fullmatch(path):
        yield _NUMBER, "".join(match.groups(""))


def _as_uploaded(name: str) -> str:
    """A web application keeps only the plain characters of a name."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))
