"""Checks before the first worker starts. BentoML would restart a worker that can't load for ever."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import BackendError, GcbmError, SettingsError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from gcbm_serve.system.processes import last_words
from service.feedback.store import FeedbackStore
from service.intake.settings import EXAMPLE_MODEL, ServiceSettings, variable

_SUPERVISOR = "_GCBM_SUPERVISOR_PID"
log = logging.getLogger("bentoml.gcbm")  # BentoML shows INFO only below its own logger.


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """End as `gcbm` does, also under `bentoml`, which would print a traceback."""
    try:
        yield
    except GcbmError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)


def prepare_workers() -> None:
    """Make sure that the store opens and the model loads, and that workers find them from anywhere."""
    settings = ServiceSettings.from_environment()
    if settings.model is None:
        log.warning("GCBM_MODEL is not set, so the model is the packaged example %r.", EXAMPLE_MODEL)
    if settings.feedback:
        _make_absolute(variable("feedback"))
        _try_writing(Path(os.environ[variable("feedback")]), settings.feedback_images)
    _make_absolute("GCBM_CACHE")
    folder = open_bundle(settings.model_source).folder.absolute()
    if settings.model:  # Not a tag: a worker that restarts must not move on to a newer `latest` alone.
        os.environ[variable("model")] = str(folder)
    _try_loading(folder, settings.backend)
    os.environ[_SUPERVISOR] = str(os.getpid())


def end_with_supervisor() -> None:
    """A supervisor that is killed can't stop its workers, which would keep the port. So each stops itself."""

    def watch(pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            supervisor = psutil.Process(pid)
            while supervisor.is_running() and supervisor.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os.kill(os.getpid(), signal.SIGTERM)

    if pid := os.environ.get(_SUPERVISOR):
        threading.Thread(target=watch, args=[int(pid)], name="supervisor", daemon=True).start()


def _make_absolute(name: str) -> None:
    if path := os.environ.get(name, "").strip():
        os.environ[name] = str(Path(path).expanduser().absolute())


def _try_writing(store: Path, with_images: bool) -> None:
    try:
        FeedbackStore.for_writing(store)
    except GcbmError as error:
        raise SettingsError(f"{variable('feedback')} is wrong. {error}") from error
    log.info("Corrections%s are kept in %s.", " and their images" * with_images, store)


def _try_loading(bundle: Path, backend: str) -> None:
    """In a process of its own, so that the supervisor is left holding no weights and no GPU context."""
    command = [sys.executable, "-m", __name__, str(bundle), backend]
    trial = subprocess.run(command, cwd=PACKAGES_ROOT, capture_output=True, text=True, check=False)
    if trial.returncode != 0:
        raise BackendError(last_words(trial))


if __name__ == "__main__":
    with exit_on_mistake():
        Predictor.load(sys.argv[1], sys.argv[2])
