"""Preprocessing in other processes, so that a file that crashes its decoder takes nothing else with it.

A process waits for its next image between calls, and ends with its parent, whose pipe then closes.
"""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress

from gcbm_serve.errors import BackendError, ImageError
from gcbm_serve.images.preprocessing import Pixels, Preprocessing
from gcbm_serve.images.regions import Region

_idle: dict[int, list[subprocess.Popen[bytes]]] = defaultdict(list)  # By parent, since a fork copies this.


def preprocess(preprocessing: Preprocessing, region: Region) -> Pixels:
    """Threads can share it, and each gets a process to itself."""
    idle = _idle[os.getpid()]
    with suppress(IndexError, ChildProcessError):  # One that has waited may have ended for another cause.
        return _ask(idle.pop(), preprocessing, region)
    try:
        return _ask(_started(), preprocessing, region)
    except ChildProcessError as error:
        raise ImageError(f"Can't read the image: it crashed the decoder ({error}).") from error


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
    if not process.stdout.read(1):  # Otherwise every image would get the blame.
        raise BackendError(f"Can't start a process to decode images: exit code {process.wait()}.")
    return process


def _ask(process: subprocess.Popen[bytes], *question: object) -> Pixels:
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        pickle.dump(question, process.stdin)
        process.stdin.flush()
        answer: Pixels | ImageError = pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        process.kill()
        process.communicate()
        raise ChildProcessError(f"exit code {process.returncode}") from error
    _idle[os.getpid()].append(process)
    if isinstance(answer, ImageError):
        raise answer
    return answer


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a decoder prints must not get among the answers.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), answers:
        answers.write(b".")
        while True:
            answers.flush()
            preprocessing, region = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump(preprocessing(region), answers)
            except ImageError as error:
                pickle.dump(error, answers)
