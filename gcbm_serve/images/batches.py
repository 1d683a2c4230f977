"""Several images as one array for the encoder. A bad image fails only its own row.

`decode_isolated` works in other processes, so that a file that crashes or hangs its decoder takes nothing
else with it, and so that the decoders' Python doesn't hold up this process's. Such a process waits for its
next batch between calls, and ends with its parent, whose pipe then closes. The pools of `multiprocessing`
would run the caller's script again in each process, and take twice the caller's time for each image.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gcbm_serve.errors import BackendError, ImageError
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Box, Region

_MOST_SECONDS = 300  # For a batch. One that takes longer is tried again, an image at a time.
_PROTOCOL = 5  # It reads an array without a copy.
_PIPE_BYTES = 1 << 20  # With the usual 64 kB, the reader would wake three times for each image.
_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
_idle: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)  # By parent, since a fork copies this.


class Frames(NamedTuple):
    pixels: Pixels
    """`[B, H, W, 3]`, of the images that could be read."""
    windows: list[Box | ImageError]
    """For each image, what its pixels cover, or why it has none."""


def decode_batch(preprocessing: Preprocessing, regions: Sequence[Region]) -> Frames:
    pixels, count = np.empty((len(regions), *preprocessing.shape), np.uint8), 0
    windows: list[Box | ImageError] = []
    for region in regions:
        try:
            pixels[count], window = preprocessing.framed(region)
            windows.append(window)
            count += 1
        except ImageError as error:
            windows.append(error)
    return Frames(pixels[:count], windows)


def decode_isolated(preprocessing: Preprocessing, regions: Sequence[Region]) -> Frames:
    """The same, for bytes and absolute paths. Each thread that calls it gets a process to itself."""
    question = pickle.dumps((preprocessing, regions, _MOST_SECONDS), _PROTOCOL)
    with suppress(IndexError, ChildProcessError):  # One that has waited may have ended for another cause.
        return _ask(_idle[os.getpid()].pop(), question)
    try:
        return _ask(_started(), question)
    except ChildProcessError as error:
        crash = ImageError(f"Can't read the image: it crashed the decoder, or hung it ({error}).")
    if len(regions) == 1:
        return Frames(np.empty((0, *preprocessing.shape), np.uint8), [crash])
    singles = [decode_isolated(preprocessing, [region]) for region in regions]
    return Frames(np.concatenate([one.pixels for one in singles]), [one.windows[0] for one in singles])


def _started() -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-c", _SERVE, *sys.path],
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


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the answers.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        answers.write(b".")
        while True:
            answers.flush()
            preprocessing, regions, seconds = pickle.load(sys.stdin.buffer)
            faulthandler.dump_traceback_later(seconds, exit=True)  # It needs nothing of a hung thread.
            frames = decode_batch(preprocessing, regions)
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(frames, answers, _PROTOCOL)
