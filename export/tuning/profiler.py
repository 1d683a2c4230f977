"""Building, timing and running the graph of any stage."""

import hashlib
import timeit
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from torch import nn

from export.checks.fidelity import LIMITS
from export.checks.images import ExportImages, Sample, read_sample
from export.graph.composing import serialized
from export.graph.model import model_graph
from export.graph.parts import FEATURES
from export.graph.tracing import trace_encoder, trace_head
from export.precision.int8 import FOR_CPU, measure_ranges, to_int8
from export.precision.variants import checked_variants
from export.tuning.candidate import Candidate, StandIn, unfitted_adapter
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.errors import DataError, ExportError
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import PIXELS, STATE, Floats
from gcbm_serve.system.terminal import notice
from training.data import ImageFile
from training.features.encoding import cached_features
from training.runs.run import Run
from training.runs.search_set import SearchSet

_SAMPLE = 64  # Images that int8 is calibrated on, and as many others that graphs are checked on.
_ROUNDS = 15
_BATCH_SIZES = (1, 2, 4, 8)
_BATCH = 4


class Profiler:
    def __init__(self, run: Run, pool: SearchSet) -> None:
        self.run, self._preprocessing = run, run.encoder().preprocessing
        width = self._preprocessing.shape[1]
        self.plain = Stage(size=width, window=width, precision="fp32")
        self.head = trace_head(run)
        self.check, self.calibration = self._sample(pool, "val"), self._sample(pool, "train").pixels
        self._timed_files = pool.dataset.images()[:_ROUNDS]
        self._sessions: dict[Stage, tuple[Any, str]] = {}

    def encoder_of(self, stage: Stage) -> nn.Module:
        return stage.build(self.run) if isinstance(stage, Candidate) else self.run.encoder()

    def int8_holds(self) -> bool:
        """Whether `gcbm export --precision int8` would accept this encoder."""
        images = ExportImages(self.check, self.calibration)
        try:
            checked_variants(self._plain_graph, self.head, self.run.index, images, LIMITS["int8"])
        except ExportError as error:
            notice(f"Leaving int8 out. {str(error).partition('. ')[0]}.")
            return False
        return True

    def features(self, stage: Stage, files: Sequence[ImageFile]) -> Floats:
        """What the stage's own graph makes of the files, before any adapter."""
        spec = EncoderSpec(name="onnx", revision=self._session(stage)[1])
        features = cached_features(
            files,
            spec,
            self._preprocessing,
            lambda pixels: self.encode(stage, pixels).astype(np.float16),
            _BATCH,
        )
        return np.asarray(features, np.float32)

    def encode(self, stage: Stage, pixels: Pixels) -> Floats:
        """As a `SearchSet`'s features, before any adapter."""
        name = STATE if self.run.index.places else FEATURES
        session, batches = self._session(stage)[0], np.split(pixels, range(_BATCH, len(pixels), _BATCH))
        return np.concatenate([session.run([name], {PIXELS: batch})[0] for batch in batches])

    def decoding_seconds(self) -> float:
        """For one of the slower images to become `pixels`."""
        reads = [partial(read_sample, [file], self._preprocessing, 1) for file in self._timed_files]
        return float(np.quantile(_fastest(reads, 2), 0.9))

    def seconds(self, *stages: Stage) -> list[float]:
        """Each one's time for a lone image."""
        return _fastest([self._call(stage, 1) for stage in stages], _ROUNDS)

    def best_batch_size(self, stage: Stage) -> int:
        seconds = _fastest([self._call(stage, size) for size in _BATCH_SIZES], _ROUNDS // 2)
        return _BATCH_SIZES[np.argmin(np.divide(seconds, _BATCH_SIZES))]

    def _call(self, stage: Stage, batch_size: int) -> Callable[[], object]:
        pixels = self.check.pixels.take(range(batch_size), axis=0, mode="wrap")
        return partial(self._session(stage)[0].run, None, {PIXELS: pixels})

    @cached_property
    def _plain_graph(self) -> ir.Graph:
        return self._traced(self.plain)

    def _traced(self, stage: Stage) -> ir.Graph:
        """A candidate's graph has the right features and cost here, but wrong answers."""
        encoder, shape = self.encoder_of(stage), self.run.index.feature_shape
        width = encoder.width if isinstance(encoder, StandIn) and not self.run.index.places else None
        adapter = unfitted_adapter(width, shape) if width else None
        return trace_encoder(encoder, self.run, adapter)

    def _session(self, stage: Stage) -> tuple[Any, str]:
        """With the hash of its graph, under which its features are cached."""
        if stage not in self._sessions:
            encoder = self._traced(stage) if isinstance(stage, Candidate) else self._plain_graph
            if stage.precision == "int8":
                encoder = to_int8(encoder, measure_ranges(encoder, self.calibration), FOR_CPU)
            graph = model_graph(encoder, self.head)
            graph.outputs.append(ir.convenience.create_value_mapping(graph)[FEATURES])
            content = serialized(graph)
            self._sessions[stage] = cpu_session(content), hashlib.sha256(content).hexdigest()
        return self._sessions[stage]

    def _sample(self, pool: SearchSet, split: Literal["train", "val"]) -> Sample:
        files = pool.dataset.take(pool.dataset.rows(split)).images()
        sample = read_sample(files, self._preprocessing, _SAMPLE)
        if sample is None:
            raise DataError(
                f"None of the run's images, such as {files[0]}, can be read. Name their folder with --images."
            )
        return sample


def _fastest(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Each one's least time. They take turns, so that a busy spell meets all alike."""
    turns = [[timeit.timeit(call, number=1) for call in calls] for _ in range(rounds)]
    return [min(seconds) for seconds in zip(*turns, strict=True)]
