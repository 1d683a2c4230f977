"""ONNX Runtime on the CPU."""

from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.bundle import Bundle
from gcbm_serve.contract import MODEL_FILE, MODEL_OUTPUTS, OVERRIDE, PIXELS, Floats, Outputs
from gcbm_serve.preprocessing import Pixels

_BATCH_SIZE = 2  # Larger batches fall out of the caches: 8 cost 6 to 18% more for each image.


class CpuBackend:
    name = "cpu"

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        self._session = cpu_session(bundle.graphs / MODEL_FILE, threads)
        tuning = bundle.manifest.tuning
        self.batch_size = tuning.batch_size if tuning else _BATCH_SIZE

    def run(self, pixels: Pixels, override: Floats | None = None) -> Outputs:
        inputs = {PIXELS: pixels} if override is None else {PIXELS: pixels, OVERRIDE: override}
        return Outputs(*self._session.run(MODEL_OUTPUTS, inputs))
