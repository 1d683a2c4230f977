"""Preprocessing in other processes, so that a file that crashes its decoder takes nothing else with it, and
so that the decoders' Python doesn't hold up this process's.

A process waits for its next batch between calls, and ends with its parent, whose pipe then closes.
"""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from gcbm_serve.errors import BackendError, ImageError
from gcbm_serve.images.batches import Frames
from gcbm_serve.images.preprocessing import Preprocessing
from gcbm_serve.images.regions import Region

_PROTOCOL = 5  # It reads an array straight into its place.
_PIPE_BYTES = 1 << 20  # With the usual 64 kB, the reader would wake three times for each image.
_idle: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)  # By parent, since a fork copies this.


def frames_of(preprocessing: Preprocessing, regions: Sequence[Region]) -> Frames:
    """As `Frames.of`, for bytes and absolute paths. Each thread that calls it gets a process to itself."""
    idle, question = _idle[os.getpid()], pickle.dumps((preprocessing, regions), _PROTOCOL)
    with suppress(IndexError, ChildProcessError):  # One that has waited may have ended for another cause.
        return _ask(idle.pop(), question)
    try:
        return _ask(_started(), question)
    except ChildProcessError as error:
        if len(regions) > 1:
            return Frames.joined(frames_of(preprocessing, [region]) for region in regions)
        crash = ImageError(f"Can't read the image: it crashed the decoder ({error}).")
        return Frames(np.empty((0, *preprocessing.shape), np.uint8), [crash])


def _started() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as it; it.serve()",
            *sys.path,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent.
    )
    assert process.stdout is not None
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # A user has only so much of such room.
            fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if not process.stdout.read(1):  # Otherwise every image would get the blame.
        raise BackendError(f"Can't start a process to decode images: exit code {process.wait()}.")
    return process


def _ask(process: subprocess.Popen[bytes], question: bytes) -> Frames:
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        process.stdin.write(question)
        process.stdin.flush()
        answer: Frames = pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        process.kill()
        process.communicate()
        raise ChildProcessError(f"exit code {process.returncode}") from error
    _idle[os.getpid()].append(process)
    return answer


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the answers.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        answers.write(b".")
        while True:
            answers.flush()
            preprocessing, regions = pickle.load(sys.stdin.buffer)
            pickle.dump(Frames.of(preprocessing, regions), answers, _PROTOCOL)
