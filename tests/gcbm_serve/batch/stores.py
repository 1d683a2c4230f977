"""An object store for tests: flat keys in a local folder, no folders, no rename, and faults on demand."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from fsspec import AbstractFileSystem
from fsspec.spec import AbstractBufferedFile


class FlatStore(AbstractFileSystem):
    """`flat://KEY`, kept in the folder FLAT_STORE so that several processes see it."""

    protocol = "flat"
    cachable = False

    @staticmethod
    def before(action, key):
        """Called with "get", "put" or "delete". Tests replace it with one that raises."""

    def file_of(self, path):
        return Path(os.environ["FLAT_STORE"], quote(self._strip_protocol(path), safe=""))

    def ls(self, path, detail=True, **_):
        path, entries = self._strip_protocol(path), {}
        for file in Path(os.environ["FLAT_STORE"]).iterdir():
            key = unquote(file.name)
            if key == path or key.startswith(f"{path}/"):
                name = "/".join(key.split("/")[: path.count("/") + 2])
                with suppress(FileNotFoundError):  # Another thread has just removed it.
                    entries[name] = self.info(name) if name == key else _folder(name)
        if not entries:
            raise FileNotFoundError(path)
        return list(entries.values() if detail else entries)

    def info(self, path, **_):
        path, file = self._strip_protocol(path), self.file_of(path)
        if file.exists():
            return {
                "name": path,
                "type": "file",
                "size": file.stat().st_size,
                "ETag": file.stat().st_mtime_ns,
            }
        if any(file.parent.glob(f"{file.name}%2F*")):
            return _folder(path)
        raise FileNotFoundError(path)

    def rm_file(self, path):
        self.before("delete", path)
        self.file_of(path).unlink()

    def mv(self, *_, **__):
        raise AssertionError("An object store has no rename.")

    def _open(self, path, mode="rb", **options):
        return _Object(self, path, mode, **options)


class _Object(AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.before("get", self.path)
        return self.fs.file_of(self.path).read_bytes()[start:end]

    def _upload_chunk(self, final=False):
        """A broken upload leaves half of its data, which is worse than a real store does."""
        if final:
            data = self.buffer.getvalue()
            try:
                self.fs.before("put", self.path)
            except BaseException:
                self.fs.file_of(self.path).write_bytes(data[: len(data) // 2])
                raise
            self.fs.file_of(self.path).write_bytes(data)
        return final


class DeadlyStore(FlatStore):
    """It logs who reads, and kills the first process that reads the key in DEADLY_KEY."""

    def before(self, action, key):
        log = Path(os.environ["READERS_LOG"])
        with log.open("a") as file:
            file.write(f"{os.getpid()} {os.environ.get('CUDA_VISIBLE_DEVICES') or '-'} {key}\n")
        if key == os.environ["DEADLY_KEY"] and not log.with_name("killed").exists():
            log.with_name("killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)


def _folder(name):
    return {"name": name, "type": "directory", "size": 0}
