"""Opening a user's file, and reading it as text."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import IO

import chardet

from gcbm_serve.errors import DataError, first_line
from gcbm_serve.system.terminal import notice

TableSource = str | os.PathLike[str] | IO[bytes]
"""A local path, or a seekable binary file such as fsspec opens."""

# A table has too few words to tell code pages apart: among all of them, "crème" comes out as "crčme".
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_BLOCK = 1 << 20


@contextmanager
def open_binary(source: TableSource, name: str | None = None) -> Iterator[tuple[IO[bytes], str]]:
    """`source` as an open file with a name for messages. A file that came open stays open."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name = name or os.fspath(source)
            try:
                source = stack.enter_context(Path(source).open("rb"))
            except OSError as error:
                raise DataError(f"Can't read {name}: {first_line(error)}.") from error
        name = name or str(getattr(source, "path", None) or getattr(source, "name", "The table"))
        if not source.seekable():
            raise DataError(f"{name} is a pipe or a stream. Save it to a file first.")
        yield source, name


@contextmanager
def open_text(source: TableSource, name: str | None = None) -> Iterator[IO[str]]:
    """`source` as text, from its start. Lines keep their ends."""
    with open_binary(source, name) as (file, name):
        file.seek(0)
        # The first accent may come after a million plain lines, which need not be in memory at once.
        head = file.read(_BLOCK)
        blocks = chain([head], iter(partial(file.read, _BLOCK), b""))
        sample = next(filterfalse(bytes.isascii, blocks), head)
        encoding = chardet.detect(sample, max_bytes=_BLOCK - 1, include_encodings=_ENCODINGS)["encoding"]
        if encoding is None:
            raise DataError(f"{name} is not text, a workbook or Parquet. Give a table such as a CSV file.")
        if encoding == "Windows-1252" and not sample.isascii():
            notice(
                f"{name} is not UTF-8, so it is read as Windows-1252 (Western European). "
                "If its letters come out wrong, save it as UTF-8 (in Excel, 'CSV UTF-8') or as xlsx."
            )
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, newline="")
        try:
            yield text
        except UnicodeDecodeError as error:
            raise DataError(f"{name} is damaged {encoding.upper()} text. Save it again as UTF-8.") from error
        finally:
            if not file.closed:
                text.detach()  # The file is the caller's to close.


def read_lines(source: TableSource, name: str | None = None) -> list[str]:
    with open_text(source, name) as text:
        return list(text)
