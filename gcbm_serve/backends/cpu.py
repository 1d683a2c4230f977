"""ONNX Runtime on the CPU."""

from gcbm_serve.backends.onnx_runtime import cpu_session, run_graph, takes
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import MODEL_FILE, OVERRIDE, PIXELS, TRUST, Floats, Outputs
from gcbm_serve.records.trust import Trust, trust_input

_BATCH_SIZE = 2  # Larger batches fall out of the caches: 8 cost 6 to 18% more for each image.


class CpuBackend:
    name = "cpu"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        self._session = cpu_session(bundle.graphs / MODEL_FILE, threads)
        self._weighs, tuning = takes(self._session, TRUST), bundle.manifest.tuning
        self.batch_size = tuning.batch_size if tuning else _BATCH_SIZE

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        level = trust_input(trust) if self._weighs else None
        return Outputs.of(run_graph(self._session, {PIXELS: pixels, OVERRIDE: override, TRUST: level}))
