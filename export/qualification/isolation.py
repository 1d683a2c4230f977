"""Running a step in a process of its own.

A driver's crash or hang then ends that step alone, and no step can lean on libraries that another has loaded:
with PyTorch in the process, ONNX Runtime would find a cuDNN that it lacks in production. A
`ProcessPoolExecutor` could neither end a process that hangs, nor say what killed one.
"""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name

from export.qualification.report import Result
from gcbm_serve.errors import GcbmError, first_line

_EXIT_SECONDS = 30


def run_apart(function: str, arguments: Mapping[str, object], cache: Path, timeout: float) -> Result:
    """The `Result` that `function`, named as `module:name`, returns, or one that says why it gave none."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(function, arguments, cache, sender))
    process.start()
    sender.close()
    try:
        if not receiver.poll(timeout):
            return Result(status="failed", detail=f"It was stopped after {timeout:g} s (--timeout).")
        result: Result = receiver.recv()
        process.join(_EXIT_SECONDS)
        return result
    except EOFError:
        process.join(_EXIT_SECONDS)
        code = process.exitcode or 0
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        return Result(status="failed", detail=f"Its process died: {cause}.")
    finally:
        process.kill()
        process.join()
        receiver.close()


def _run(function: str, arguments: Mapping[str, object], cache: Path, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears of Ctrl-C, and ends this process.
    os.environ["GCBM_CACHE"] = str(cache)  # Cached features would spare the GPU the work under test.
    try:
        result = resolve_name(function)(**arguments)
    except GcbmError as error:
        result = Result(status="failed", detail=str(error))
    except Exception as error:
        detail = f"{type(error).__name__}: {first_line(error)}."
        result = Result(status="failed", detail=detail, traceback=traceback.format_exc())
    sender.send(result)
