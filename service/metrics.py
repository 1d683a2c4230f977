"""What the service adds to BentoML's `/metrics`. Every label's values come from the model, not a client."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Literal

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram

from gcbm_serve.model.prediction import Prediction
from service.drift_metrics import DriftMetrics

Stage = Literal["decode", "queue", "encoder", "explain", "intervene", "feedback"]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    def __init__(self, registry: CollectorRegistry = REGISTRY) -> None:
        self._seconds = Histogram(
            "gcbm_stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS, registry=registry
        )
        self._batch_size = Histogram(
            "gcbm_batch_size", "Images in each pass of the encoder.", buckets=_SIZES, registry=registry
        )
        self._predictions = Counter(
            "gcbm_predictions", "Answers by winning class.", ["kind", "label"], registry=registry
        )
        self._overrides = Counter(
            "gcbm_overrides", "Answers in which a concept was overridden.", ["concept"], registry=registry
        )
        self.drift = DriftMetrics(registry)

    def timing(self, stage: Stage) -> AbstractContextManager[object]:
        return self._seconds.labels(stage).time()

    def count_batch(self, waits: Sequence[float]) -> None:
        """`waits` are the seconds that each of its images spent in the queue."""
        self._batch_size.observe(len(waits))
        for wait in waits:
            self._seconds.labels("queue").observe(wait)

    def count_answer(self, kind: Literal["predict", "intervene"], prediction: Prediction) -> None:
        self._predictions.labels(kind, prediction.label).inc()
        for concept in prediction.concepts:
            if concept.overridden:
                self._overrides.labels(concept.name).inc()
