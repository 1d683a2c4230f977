"""The images in a tar shard."""

import os
import tarfile
from collections.abc import Iterator

from gcbm_serve.batch.inputs.items import Item, printable
from gcbm_serve.batch.inputs.places import Place
from gcbm_serve.errors import first_line
from gcbm_serve.tables import is_image_name, is_visible

SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_shard_name(name: str) -> bool:
    return name.lower().endswith(SHARD_SUFFIXES)


def members(root: Place, shard: Item) -> Iterator[Item]:
    """Its images, as stored. Where the shard is damaged, one last item says so."""
    place = root / os.fsdecode(shard.location)
    try:
        with place.open() as file, tarfile.open(fileobj=file) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # It would remember every one.
                name = member.name.removeprefix("./")
                if is_image_name(name) and all(map(is_visible, name.split("/"))) and not member.isdir():
                    is_plain = member.isreg() and not member.issparse()
                    yield shard._replace(
                        path=f"{shard.path}/{printable(name.lstrip('/'))}",
                        offset=member.offset_data,
                        size=member.size,
                        compressed=tar.fileobj is not file,
                        fault=None if is_plain else "Can't read the image: it is a link or a special file.",
                    )
            # tarfile takes a damaged or missing header for the end, which is a block of zeros.
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is damaged or cut short")
    except Exception as error:  # Each store and each decompressor has exceptions of its own.
        yield shard._replace(fault=f"Can't read the shard to its end: {printable(first_line(error))}.")
