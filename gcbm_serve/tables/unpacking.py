"""Files that hold other files: archives, and Parquet with images inside. They are unpacked in the cache."""

import hashlib
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from gcbm_serve.errors import DataError, GcbmError, ImageError, first_line
from gcbm_serve.images.decoding import format_of
from gcbm_serve.images.formats import is_archive_name, is_image_name, is_visible
from gcbm_serve.system.folders import replacing
from gcbm_serve.system.storage import cache_folder
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import clean_path
from gcbm_serve.tables.parsing.named_columns import open_parquet

_ROWS_AT_ONCE = 64


def as_folder(path: Path) -> Path:
    """What an archive holds. Any other path stays as it is."""
    return _cached([path], _extract) if is_archive_name(path.name) and path.is_file() else path


def holds_images(table: Path) -> bool:
    """Whether it is Parquet with the images themselves in a column, as on Hugging Face's Hub."""
    if table.suffix.lower() not in (".parquet", ".pq") or not table.is_file():
        return False
    with open_parquet(table, str(table)) as parquet:
        return bool(_image_columns(parquet))


def with_image_files(tables: Sequence[Path]) -> Path:
    """A folder that has each of these tables, under its own name, with paths in place of its images."""
    return _cached(tables, _write_images)


def _cached(files: Sequence[Path], unpack: Callable[[Path, Path], None]) -> Path:
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    folder = cache_folder("datasets") / hashlib.sha256(ascii(stamps).encode()).hexdigest()[:16]
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            notice(f"Unpacking {files[0]} into {folder}.")
            with replacing(folder) as staged:
                for file in files:
                    try:
                        unpack(file, staged)
                    except GcbmError:
                        raise
                    except Exception as error:  # Each decompressor has exceptions of its own.
                        raise DataError(f"Can't unpack {file}: {first_line(error)}.") from error
    return folder


def _extract(archive: Path, folder: Path) -> None:
    if archive.suffix.lower() != ".zip":
        with tarfile.open(archive) as tar:
            _check_room(sum(member.size for member in tar), folder)
            tar.extractall(folder, filter="data")
        return
    with zipfile.ZipFile(archive) as zipped:
        _check_room(sum(member.file_size for member in zipped.infolist()), folder)
        for member in zipped.infolist():
            member.filename = clean_path(member.filename)  # PowerShell writes backslashes.
            zipped.extract(member, folder)


def _check_room(size: int, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise OSError(f"it needs {size / 1e9:,.1f} GB. Set GCBM_CACHE to a folder with room")


def _image_columns(parquet: Any) -> list[str]:
    first = next(parquet.iter_batches(batch_size=_ROWS_AT_ONCE), None)
    columns = first.to_pydict() if first else {}
    return [name for name, cells in columns.items() if any(_suffix(_parts(cell)[0]) for cell in cells)]


def _parts(cell: object) -> tuple[bytes, str]:
    """An image's content and name."""
    match cell:
        case {"bytes": bytes(content), **others}:
            return content, PurePosixPath(clean_path(str(others.get("path")))).name
        case bytes(content):
            return content, ""
    return b"", ""


def _suffix(content: bytes) -> str:
    try:
        return format_of(content).suffixes[0]
    except ImageError:
        return ""


def _write_images(table: Path, folder: Path) -> None:
    import pyarrow.parquet

    with open_parquet(table, str(table)) as parquet:
        columns = _image_columns(parquet)
        rest = parquet.read([name for name in parquet.schema_arrow.names if name not in columns])
        for position, column in enumerate(columns):
            (images := folder / table.stem / str(position)).mkdir(parents=True)
            batches = parquet.iter_batches(batch_size=_ROWS_AT_ONCE, columns=[column])
            cells = (cell for batch in batches for cell in batch[column].to_pylist())
            files = (_written(*_parts(cell), number, images) for number, cell in enumerate(cells, 1))
            paths = [file and file.relative_to(folder).as_posix() for file in files]
            rest = rest.append_column(column, pyarrow.array(paths, pyarrow.string()))
        named = rest.replace_schema_metadata(parquet.schema_arrow.metadata)
        pyarrow.parquet.write_table(named, folder / table.name)


def _written(content: bytes, name: str, row: int, folder: Path) -> Path | None:
    if not content:
        return None
    if not (is_image_name(name) and is_visible(name)) or (folder / name).exists():
        name = f"row {row}{_suffix(content) or '.jpg'}"  # The check will say why it is no image.
    (folder / name).write_bytes(content)
    return folder / name
