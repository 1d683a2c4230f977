"""What this processor's matrix products reach, in each precision and runtime, and how near a plan comes."""

import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.tuning.peers import Classifier, has_bf16
from export.graph.composing import compose, declare, serialized
from export.graph.symbols import op
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.backends.openvino import shared_core
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.records.contract import Array
from training.runs.run import open_run

_SIDE = 1024
_STEP, _ZERO = np.float32(0.03), np.uint8(128)


def show_floor(run: str, tuned: str, seconds: float) -> None:
    """`seconds` is the tuned bundle's mean, from the file to the answer."""
    rates = {
        name: 2 * _SIDE**3 / min(timeit.repeat(call, number=1, repeat=8))
        for name, call in _products().items()
    }
    print("Billions of operations a second:", {name: round(rate / 1e9) for name, rate in rates.items()})
    tuning, opened = open_bundle(tuned).manifest.tuning, open_run(run)
    assert tuning is not None
    plan, whole = tuning.chosen, _operations(Classifier(opened))
    work = _operations(Classifier(opened, plan.first)) + (plan.cascade.sent_on * whole if plan.cascade else 0)
    peak = max(rate for name, rate in rates.items() if name.endswith(plan.first.precision))
    print(
        f"The original is {whole / 1e9:.1f} billion operations. The plan is {work / 1e9:.2f}, which takes "
        f"{1e3 * work / peak:.2g} ms at the best {plan.first.precision} rate.\n"
        f"From the file to the answer, it reaches {work / peak / seconds:.0%} of that rate.\n"
    )


def _products() -> dict[str, Callable[[], object]]:
    rng, core = np.random.default_rng(0), shared_core()
    floats, integers = (
        rng.normal(size=(_SIDE, _SIDE)).astype(np.float32),
        rng.integers(-64, 64, (_SIDE, _SIDE), np.int8),
    )
    square = torch.from_numpy(floats)
    products: dict[str, Callable[[], object]] = {
        "PyTorch fp32": partial(torch.mm, square, square),
        "PyTorch bf16": partial(torch.mm, square.bfloat16(), square.bfloat16()),
    }

    def in_int8(x: Array) -> Array:
        counts = op("QuantizeLinear", x, _STEP, _ZERO, dtype=np.uint8)
        rounded = op("DequantizeLinear", counts, _STEP, _ZERO, dtype=np.float32)
        return {"y": rounded @ op("DequantizeLinear", integers, _STEP, dtype=np.float32)}

    x, y = ([declare(name, np.float32, floats.shape)] for name in "xy")
    for precision, product in (("fp32", lambda x: {"y": x @ floats}), ("int8", in_int8)):
        graph = serialized(compose(product, x, y))
        products[f"ONNX Runtime {precision}"] = partial(cpu_session(graph).run, None, {"x": floats})
        hints = {"fp32": "f32", "bf16": "bf16"} if precision == "fp32" else {"int8": "f32"}
        for name, hint in hints.items():
            if name != "bf16" or has_bf16():
                compiled = core.compile_model(
                    core.read_model(graph), "CPU", {"INFERENCE_PRECISION_HINT": hint}
                )
                products[f"OpenVINO {name}"] = partial(compiled, floats)
    return products


def _operations(model: Classifier) -> int:
    # The counter doesn't know the fused attention of CPUs.
    with (
        FlopCounterMode(display=False) as counter,
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        model(torch.zeros(1, *model.to_state.shape, dtype=torch.uint8))
    return int(counter.get_total_flops())
