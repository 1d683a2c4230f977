"""Stopping a command at each of its writes, by the audit events that come before the system calls."""

import errno
import itertools
import os
import shutil
import sys
from contextlib import contextmanager, suppress

from gcbm_serve import OutputError

_WRITES = {"open", "os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.chmod", "ctypes.dlsym"}
_listeners = []


def _audit(event, arguments):
    if not _listeners or event not in _WRITES:
        return
    if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
        listener = _listeners.pop()  # It may write too.
        try:
            listener()
        finally:
            _listeners.append(listener)


sys.addaudithook(_audit)


@contextmanager
def before_each_write(listener):
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.clear()


def left_by_kills(command, folder, scratch):
    """Run `command`, and return copies of `folder` as a kill just before each write would have left it."""
    copies = []
    with before_each_write(lambda: copies.append(shutil.copytree(folder, scratch / str(len(copies))))):
        command()
    return copies


def full_disks(command):
    """Run `command` with its first write failing, then its second, and so on. Yield after each."""
    for failing in itertools.count():
        writes = itertools.count()

        def fail(writes=writes, failing=failing):
            if next(writes) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with before_each_write(fail), suppress(OutputError):
            command()
        if next(writes) <= failing:
            return
        yield
