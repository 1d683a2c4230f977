"""Which files are images, and the one walk through a folder to find them."""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple


class Format(NamedTuple):
    name: str
    decoder: str | None
    """Pillow's name for it. Pillow knows many more, some through outside programs: only these are tried."""
    suffixes: tuple[str, ...]
    """They tell which files of a folder are images. The decoder goes by the content."""


FORMATS = (
    Format("JPEG", "JPEG", (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")),
    Format("PNG", "PNG", (".png",)),
    Format("WebP", "WEBP", (".webp",)),
    Format("TIFF", "TIFF", (".tif", ".tiff")),
    Format("BMP", "BMP", (".bmp",)),
    Format("GIF", "GIF", (".gif",)),
    Format("HEIC", "HEIF", (".heic", ".heif")),
    Format("AVIF", "AVIF", (".avif",)),
    Format("JPEG 2000", "JPEG2000", (".jp2", ".j2k", ".jpx", ".jpf")),
    Format("Netpbm", "PPM", (".ppm", ".pgm", ".pbm", ".pnm")),
    Format("DICOM", None, (".dcm", ".dicom")),
)
IMAGE_SUFFIXES = tuple(suffix for format in FORMATS for suffix in format.suffixes)
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
NO_PICTURES = (
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".csv", ".tsv", ".xlsx", ".db", ".ini"),
    *(".xmp", ".cls", "dicomdir"),  # A disc's index is DICOM, but no image.
)
HEAD_BYTES = 512
"""Enough to tell a file's format."""

# Formats that are not read, by how they begin, so that a sound file is not called damaged.
_UNREAD = {
    "JPEG XL": rb"\0\0\0\x0cJXL |\xff\x0a",
    "JPEG XR": rb"II\xbc",
    "PAM or colour PFM": rb"P[7F]\s",
    "Photoshop (PSD)": rb"8BPS",
    "GIMP (XCF)": rb"gimp xcf",
    "OpenEXR": rb"v/1\x01",
    "Radiance HDR": rb"#\?(RADIANCE|RGBE)",
    "QOI": rb"qoif",
    "DirectDraw (DDS)": rb"DDS ",
    "SGI": rb"\x01\xda[\0\1]",
    "PCX": rb"\x0a[\0\2-\5]\x01",
    "an icon (ICO or ICNS)": rb"\0\0\x01\0[^\0]\0|icns",
    "Targa (TGA)": rb"\0\0[\x02\x03\x0a\x0b]\0{5}.{8}[\x08\x10\x18\x20]",
    "a camera's raw file": rb"FUJIFILMCCD-RAW|II[RU][OS\0]|.{4}ftypcrx |II\x1a\0\0\0HEAP",
    "FITS": rb"SIMPLE  =",
    "NIfTI": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
    "NRRD": rb"NRRD0",
    "MetaImage": rb"ObjectType = Image",
    "Zeiss CZI": rb"ZISRAWFILE",
    "Nikon ND2": rb"\xda\xce\xbe\x0a",
    "HDF5": rb"\x89HDF",
    "a NumPy array's file": rb"\x93NUMPY",
    "a video": rb".{4}ftyp(isom|mp4|qt  |M4V|3gp)|RIFF.{4}AVI |\x1aE\xdf\xa3",
    "PDF": rb"%PDF",
    "PostScript (EPS)": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a web page": rb"(?i).{0,100}<(!doctype html|html)",
    "SVG": rb".*<svg",
    "a compressed archive": rb"\x1f\x8b\x08|PK\x03\x04",
    "a Git LFS pointer": rb"version https://git-lfs",
}
# Those of Synology's and QNAP's network drives, of Linux and of Windows.
_SYSTEM_NAMES = {
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "@__thumb", "lost+found"),
    *("$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"),
}


def is_image_name(text: str) -> bool:
    return text.lower().endswith(IMAGE_SUFFIXES)


def is_dicom(head: bytes) -> bool:
    """Old files have no preamble, and begin with an element of group 2 or 8."""
    return head[128:132] == b"DICM" or (head[:2] in (b"\2\0", b"\x08\0") and head[3:4] == b"\0")


def is_archive_name(text: str) -> bool:
    return text.lower().endswith(ARCHIVE_SUFFIXES)


def is_image(name: str, opened: Callable[[], IO[bytes] | None]) -> bool:
    """By its name or, since a hospital's files have no extension or any, by DICOM's mark."""
    if is_image_name(name) or name.lower().endswith(NO_PICTURES):
        return is_image_name(name)
    with suppress(OSError, ValueError):
        if file := opened():
            with file:
                return is_dicom(file.read(HEAD_BYTES))
    return False


def is_image_file(file: Path) -> bool:
    return is_image(file.name, lambda: file.open("rb") if file.is_file() else None)  # A pipe would wait.


def is_visible(name: str) -> bool:
    """False for the hidden files and folders that systems and editors leave among a user's own."""
    return not name.startswith((".", "__MACOSX", "~$")) and name.casefold() not in _SYSTEM_NAMES


def why_unread(head: bytes) -> str:
    """What to say of a file that no decoder takes, from its first 512 bytes. No other parser sees them."""
    read = f"{', '.join(format.name for format in FORMATS[:-1])} or {FORMATS[-1].name}"
    if name := next((name for name, start in _UNREAD.items() if re.match(start, head, re.DOTALL)), None):
        return f"it is {name}, not {read}. Convert it to one of those"
    return f"it is damaged, or not {read}"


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
            if is_image_name(path) or is_image_file(folder / path):
                names.setdefault(tuple(path.split("/")[:-1]), []).append(path)
    first = {folder.joinpath(*parts).resolve(): parts for parts in sorted(names, reverse=True)}
    return [path for parts in sorted(first.values()) for path in sorted(names[parts])]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # Such as a link to itself.
        return False
