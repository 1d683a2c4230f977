"""From PyTorch modules to a model's two parts: pixels to state, and state to what the image says."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch import Tensor, nn

from export.graph.attention import drop_idle_masks
from export.graph.composing import BATCH, OPSET
from export.graph.lean_vit import lean
from export.graph.parts import FEATURES, edited_part, encoder_part, head_part
from gcbm_serve.errors import ExportError, first_line
from gcbm_serve.records.contract import MAPS, PIXELS, PLAIN_OUTPUTS, STATE
from training.runs.run import Run


class PixelsToState(nn.Module):
    """The encoder, and the part of the concept layer that no override reaches."""

    def __init__(self, encoder: nn.Module, run: Run, adapter: nn.Module | None = None) -> None:
        """A tuned stage has an `adapter`, from what its reduced encoder gives to what the model reads.

        In a model that locates, it adapts the state, since the maps must come from the features themselves.
        """
        super().__init__()
        assert run.index.preprocessing is not None
        self.encoder, self.adapter, self.model = encoder.cpu(), adapter or nn.Identity(), run.model
        self.shape, self.grid = run.index.preprocessing.shape, run.grid
        self.locates = run.index.places is not None

    def forward(self, pixels: Tensor) -> Tensor:
        return self.state_and_features(pixels)[0]

    def state_and_features(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """And then the maps, if the model has any."""
        features = self.encoder(pixels, self.grid)
        if not self.locates:
            return self.model.state(self.adapter(features)), features
        state, maps = self.model.locate(features)
        on_pixels = getattr(self.encoder, "on_pixels", nn.Identity())  # A stand-in may see a part of them.
        return self.adapter(state), features, on_pixels(maps).unflatten(2, (self.grid, self.grid))


class _Method(nn.Module):
    """A module's method as the root of a trace.

    The model can't be the root itself, since torch.fx keeps the attribute `graph` of that for its own use.
    """

    def __init__(self, module: nn.Module, name: str) -> None:
        super().__init__()
        self.module, self._name = module, name

    def forward(self, inputs: Sequence[Tensor]) -> Any:
        return getattr(self.module, self._name)(*inputs)


def trace_encoder(encoder: nn.Module, run: Run, adapter: nn.Module | None = None) -> ir.Graph:
    """Tracing the features as an output gives them a name, by which fp16 and int8 know where to stop."""
    module = PixelsToState(lean(encoder, run.grid), run, adapter)
    inputs = {PIXELS: torch.zeros(2, *module.shape, dtype=torch.uint8)}
    outputs = [STATE, FEATURES, MAPS] if module.locates else [STATE, FEATURES]
    model = ir.from_proto(_trace(_Method(module, "state_and_features"), inputs, outputs))
    drop_idle_masks(model)
    return encoder_part(model.graph)


def trace_head(run: Run) -> ir.Graph:
    inputs = {STATE: torch.zeros(2, run.index.state_size)}
    head = head_part(ir.from_proto(_trace(_Method(run.model, "forward"), inputs, PLAIN_OUTPUTS)).graph)
    return edited_part(head, run.index) if run.index.edits else head


def _trace(module: nn.Module, inputs: dict[str, Tensor], outputs: Sequence[str]) -> onnx.ModelProto:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    batch = torch.export.Dim(BATCH)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                module.eval(),
                (tuple(inputs.values()),),
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_shapes=[tuple({0: batch} for _ in inputs)],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ExportError(
            f"PyTorch can't export this model: {first_line(error.__cause__ or error)}."
        ) from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    return graph
