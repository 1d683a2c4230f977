"""What the service adds to BentoML's `/metrics`. Every label's values come from the model, not a client."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.monitoring.snapshots import IMAGES, OBSERVED, STARTED
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.rates import Tally

Kind = Literal["predict", "intervene"]
Stage = Literal["decode", "queue", "encoder", "explain", "intervene", "feedback"]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SIZES = (1, 2, 4, 8, 16, 32, 64)
_OF_MODEL = ["model_id"]
_OF_SUBJECT = ["model_id", "kind", "name"]


class Metrics:
    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        histogram, counter = partial(Histogram, registry=registry), partial(Counter, registry=registry)
        gauge = partial(Gauge, registry=registry, multiprocess_mode="min")
        self._seconds = histogram("gcbm_stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS)
        self._batch_size = histogram("gcbm_batch_size", "Images in each pass of the encoder.", buckets=_SIZES)
        self._predictions = counter("gcbm_predictions", "Answers by winning class.", ["kind", "label"])
        self._overrides = counter("gcbm_overrides", "Answers in which a concept was overridden.", ["concept"])
        # `gcbm drift` and a Prometheus alert read the rest: each rate now, and in the training data.
        self._images = counter(IMAGES, "Images that were classified.", _OF_MODEL)
        observed = "Those that were novel, were given a class or showed a concept, before any override."
        self._observed = counter(OBSERVED, observed, _OF_SUBJECT)
        self._started = gauge(STARTED, "When the counts began.", _OF_MODEL)
        self._baseline_images = gauge("gcbm_baseline_images", "The images behind the baseline.", _OF_SUBJECT)
        self._baseline_observed = gauge("gcbm_baseline_observed", "Those in which it was so.", _OF_SUBJECT)

    def watch(self, model: ModelDescription) -> Callable[[Outputs, ArrayLike | None], None]:
        """Publish the baseline, and return the function that counts a pass's outputs with their novelty."""
        tally, images = Tally(model.classes, model.concepts), self._images.labels(model.model_id)
        # Every series starts at 0, or Prometheus would miss its first increase.
        observed = [self._observed.labels(model.model_id, *subject) for subject in tally.subjects]
        self._started.labels(model.model_id).set_to_current_time()
        for rate in model.baseline:
            self._baseline_images.labels(model.model_id, *rate.subject).set(rate.images)
            self._baseline_observed.labels(model.model_id, *rate.subject).set(rate.count)

        def count(outputs: Outputs, novelty: ArrayLike | None) -> None:
            labels = model.decide(outputs.class_logits)
            counts = tally.observe(labels, outputs.concept_probs, novelty)[0].sum(0).tolist()
            images.inc(len(outputs.state))
            for counter, found in zip(observed, counts, strict=True):
                if found:
                    counter.inc(found)

        return count

    def timing(self, stage: Stage) -> AbstractContextManager[object]:
        return self._seconds.labels(stage).time()

    def count_batch(self, waits: Sequence[float]) -> None:
        """`waits` are the seconds that each of its images spent in the queue."""
        self._batch_size.observe(len(waits))
        for wait in waits:
            self._seconds.labels("queue").observe(wait)

    def count_answers(
        self, kind: Kind, labels: Iterable[str], overrides: Floats, concepts: Sequence[str]
    ) -> None:
        """`overrides` is `[B, K]`."""
        for label in labels:
            self._predictions.labels(kind, label).inc()
        for k in np.nonzero(overrides >= 0)[1].tolist():
            self._overrides.labels(concepts[k]).inc()
