"""The metrics that `gcbm drift` and a Prometheus alert read: each rate now, and in the training data."""

from collections.abc import Callable

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.model.contract import Outputs
from gcbm_serve.model.rates import Tally
from gcbm_serve.monitoring.snapshots import IMAGES, OBSERVED, STARTED

_OF_MODEL = ["model_id"]
_OF_SUBJECT = ["model_id", "kind", "name"]


class DriftMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, labels: list[str]) -> Gauge:
            return Gauge(name, meaning, labels, registry=registry, multiprocess_mode="min")

        self._images = Counter(IMAGES, "Images that were classified.", _OF_MODEL, registry=registry)
        self._observed = Counter(
            OBSERVED,
            "Those that were novel, were given a class or showed a concept, before any override.",
            _OF_SUBJECT,
            registry=registry,
        )
        self._started = gauge(STARTED, "When the counts began.", _OF_MODEL)
        self._baseline_images = gauge("gcbm_baseline_images", "The images behind the baseline.", _OF_SUBJECT)
        self._baseline_observed = gauge("gcbm_baseline_observed", "Those in which it was so.", _OF_SUBJECT)

    def watch(self, model: ModelDescription) -> Callable[[Outputs, int, float | None], None]:
        """Publish the baseline, and return the function that counts a row of outputs with its novelty."""
        tally, images = Tally(model.classes, model.concepts), self._images.labels(model.model_id)
        # Every series starts at 0, or Prometheus would miss its first increase.
        observed = [self._observed.labels(model.model_id, *subject) for subject in tally.subjects]
        self._started.labels(model.model_id).set_to_current_time()
        for rate in model.baseline:
            self._baseline_images.labels(model.model_id, *rate.subject).set(rate.images)
            self._baseline_observed.labels(model.model_id, *rate.subject).set(rate.count)

        def count(outputs: Outputs, row: int, novelty: float | None) -> None:
            winner, concept_probs = outputs.winners()[row], outputs.concept_probs[row]
            holds, _ = tally.observe([winner], [concept_probs], None if novelty is None else [novelty])
            images.inc()
            for subject in np.flatnonzero(holds):
                observed[subject].inc()

        return count
