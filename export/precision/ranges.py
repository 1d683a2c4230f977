"""Which layers int8 applies to, and the range of what flows through them on real images."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

from export.graph.rewriting import Rewrite
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.model.contract import PIXELS, Floats
from gcbm_serve.system.terminal import progress

_FEWEST_CHANNELS = 8  # Leaves out the first convolution and depthwise ones, which lose most and gain least.


class Layer(NamedTuple):
    """A matrix product or a convolution of the backbone, with constant weights."""

    node: onnx.NodeProto
    last: onnx.NodeProto
    """The ReLU that alone reads its result, if there is one. Otherwise `node` again."""

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"


class Range(NamedTuple):
    """A tensor's extremes: for each channel where it enters a matrix product, otherwise overall."""

    low: Floats
    high: Floats


def weighted_layers(rewrite: Rewrite) -> list[Layer]:
    layers = []
    for node in rewrite.nodes:
        if node.name not in rewrite.backbone or node.op_type not in ("Conv", "MatMul"):
            continue
        if node.input[0] in rewrite.weights or not all(name in rewrite.weights for name in node.input[1:]):
            continue
        shape = rewrite.weights[node.input[1]].dims
        if node.op_type == "MatMul" and len(shape) == 2:
            layers.append(Layer(node, node))
        elif node.op_type == "Conv" and shape[1] >= _FEWEST_CHANNELS:
            readers = [other for other in rewrite.nodes if node.output[0] in other.input]
            layers.append(Layer(node, readers[0] if [r.op_type for r in readers] == ["Relu"] else node))
    return layers


def calibrate(model: onnx.ModelProto, pixels: Pixels) -> dict[str, Range]:
    """The range, over `pixels`, of each layer's input and of each convolution's result."""
    rewrite = Rewrite(model)
    layers = weighted_layers(rewrite)
    channels = {layer.node.input[0]: rewrite.weights[layer.node.input[1]].dims[0] for layer in layers}
    for layer in layers:
        if layer.is_convolution:
            channels |= {layer.node.input[0]: 1, layer.last.output[0]: 1}
    probe = rewrite.model
    probe.graph.output.extend(
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in channels
    )
    session, ranges = cpu_session(probe.SerializeToString()), dict[str, Range]()
    with progress("Calibrating", len(pixels)) as advance:
        for image in pixels:
            for name, values in zip(
                channels, session.run(list(channels), {PIXELS: image[None]}), strict=False
            ):
                rows = values.reshape(-1, channels[name])
                low, high = ranges.get(name, (0, 0))  # Zero must be exact, for padding and ReLU.
                ranges[name] = Range(np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0)))
            advance(1)
    return ranges
