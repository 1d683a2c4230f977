"""The other ways to run a model. Each takes `pixels`, and returns once it has the class logits."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from export.graph.composing import OPSET
from export.graph.tracing import PixelsToState
from export.tuning.candidate import unfitted_adapter
from export.tuning.reduction import ReducedEncoder
from export.tuning.students import untaught
from gcbm_serve.backends.onnx_runtime import CPU_PROVIDER, import_onnxruntime
from gcbm_serve.backends.openvino import shared_core
from gcbm_serve.bundle.tuning import Stage
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import PIXELS
from training.runs.run import Run

Peer = Callable[[Pixels], object]


class Classifier(nn.Module):
    """The original model, or with a tuned `stage` one of the same cost in fp32."""

    def __init__(self, run: Run, stage: Stage | None = None) -> None:
        super().__init__()
        encoder = run.encoder()
        self.to_state = PixelsToState(encoder, run)
        assert run.index.encoder is not None
        if stage and stage.student not in (None, run.index.encoder.name):
            features = np.random.default_rng(0).normal(size=(2, *run.index.feature_shape)).astype(np.float32)
            self.to_state = PixelsToState(untaught(stage, self.to_state.shape, features), run)
        elif stage and stage.size != self.to_state.shape[1]:
            reduced = ReducedEncoder(run, stage)
            assert reduced.width is not None
            self.to_state = PixelsToState(
                reduced, run, unfitted_adapter(reduced.width, run.index.feature_shape)
            )
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.to_state.model.forward(self.to_state(pixels))[0]


def in_pytorch(model: Callable[[Tensor], Tensor]) -> Peer:
    return torch.inference_mode()(lambda pixels: model(torch.from_numpy(pixels)))


def plain_export(model: Classifier, path: Path) -> Path:
    """What `torch.onnx.export` gives, with none of our rewriting."""
    example = torch.zeros(2, *model.to_state.shape, dtype=torch.uint8)
    shapes = [{0: torch.export.Dim("batch")}]
    torch.onnx.export(
        model,
        (example,),
        path,
        input_names=[PIXELS],
        dynamic_shapes=shapes,
        opset_version=OPSET,
        verbose=False,
    )
    return path


def in_onnx_runtime(graph: Path) -> Peer:
    session = import_onnxruntime().InferenceSession(graph, providers=[CPU_PROVIDER])
    return lambda pixels: session.run(None, {PIXELS: pixels})


def has_bf16() -> bool:
    return "BF16" in shared_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def in_openvino(graph: Path, shape: tuple[int, ...], precision: str = "f32") -> Peer:
    """Compiled for one `shape`, which is its fastest."""
    core = shared_core()
    model = core.read_model(graph)
    model.reshape({PIXELS: list(shape)})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return lambda pixels: np.array(compiled({PIXELS: pixels})[0])
