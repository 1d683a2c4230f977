"""Loading a worker's model, and sharing its threads between passes of the encoder."""

from gcbm_serve.backends import ON_CPU, open_backend
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.bundle.tuning import Tuning
from gcbm_serve.inference.predictor import Predictor
from service.intake.settings import ServiceSettings

_QUICK_MS = 10


def load_model(settings: ServiceSettings) -> tuple[Predictor, int]:
    """With the number of passes to run at once.

    The threads of one pass wait for each other at every node, also while HTTP or decoding has one of the
    cores. Around a quick encoder that is most of the time, and nearly doubles its cost. So there each thread
    runs a pass of its own. A slow encoder keeps all threads, since a lone image would miss them.
    """
    bundle, threads = open_bundle(settings.model_source), settings.threads_per_worker
    passes = settings.passes or (threads if _is_quick(bundle.manifest.tuning) else 1)
    backend = open_backend(settings.backend, bundle, max(1, threads // passes))
    # A GPU does best with one pass of all the images that wait.
    return Predictor(bundle, backend), passes if backend.name in ON_CPU else settings.passes or 1


def _is_quick(tuning: Tuning | None) -> bool:
    return tuning is not None and tuning.chosen.slowest * tuning.plain_ms < _QUICK_MS
