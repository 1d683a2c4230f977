"""Lines of text from bytes, in the encodings that editors and spreadsheets save."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO

from gcbm_serve.errors import DataError
from gcbm_serve.system.terminal import notice

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# What other code pages look like as Windows-1252: runs of accents (Cyrillic, Greek, Chinese, Korean),
# the lead bytes of Japanese kana, and signs inside words (Central European).
_NOT_WESTERN = re.compile("[À-ÿ]{3}|[^\0-\x7f]{4}|[\u201a\u0192]|[a-zA-Z][£¥¯³¹¿][a-z]|[\udc80-\udcff]")
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")


def encoding_of(head: bytes) -> str:
    """The Unicode encoding that a file's first bytes suggest."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if abs(odd - even) > len(head) / 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def read_lines(file: IO[bytes], name: str, *, quiet: bool = False) -> Iterator[str]:
    """The lines of `file` from its start, each with its line end."""
    file.seek(0)
    head = file.read(4096)
    file.seek(0)
    encoding = encoding_of(head)
    if encoding == "utf-8-sig" and _CONTROL.search(head):
        raise DataError(f"{name} is not text, a workbook or Parquet. Give a table such as a CSV file.")
    # Bytes that aren't UTF-8 are kept, since the first of them may come after a million plain lines.
    text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
    try:
        for number, line in enumerate(text, start=1):
            if not line.isascii() and not _is_unicode(line):
                line = _as_western(line, f"{name}, line {number}")
                if not quiet:
                    notice(f"{name} is not UTF-8, so it is read as Windows-1252 (Western European).")
                    quiet = True
            yield line
    except UnicodeError as error:
        raise DataError(f"{name} is damaged {encoding.upper()} text. Save it again as UTF-8.") from error
    finally:
        if not file.closed:
            text.detach()  # The file is the caller's to close.


def _is_unicode(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def _as_western(line: str, place: str) -> str:
    western = line.encode(errors="surrogateescape").decode("cp1252", "surrogateescape")
    if _NOT_WESTERN.search(western):
        raise DataError(
            f"{place}: the encoding is neither Unicode nor Western European, and the file doesn't say "
            "which it is. Save it as UTF-8 (in Excel, 'CSV UTF-8') or as xlsx."
        )
    return western
