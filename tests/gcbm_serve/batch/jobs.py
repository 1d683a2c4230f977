"""What the tests of batch jobs share."""

import io
import tarfile

import pyarrow.parquet as pq

from gcbm_serve.batch.store.parts import Parts


class Stopped(BaseException):
    """Ends a job as a kill would: nothing of ours handles it."""


def rows_of(path):
    """A Parquet file or folder, read as a user would."""
    return pq.read_table(path).to_pylist()


def column(rows, name):
    return [row[name] for row in rows]


def tar_of(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def stop_after(patch, commits, error=Stopped):
    """Make jobs raise `error` when they come to commit once more than `commits` times."""
    commit, left = Parts.commit, iter(range(commits))

    def counted(self, rows):
        if next(left, None) is None:
            raise error
        commit(self, rows)

    patch.setattr(Parts, "commit", counted)
