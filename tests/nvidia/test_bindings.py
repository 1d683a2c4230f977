"""Every name that our source uses from TensorRT and CUDA exists in the real bindings."""

import ast
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import gcbm_serve
from gcbm_serve import BackendError
from gcbm_serve.backends import cuda_runtime
from tests.nvidia.real import require

ROOT = Path(gcbm_serve.__file__).parent.parent
SOURCES = [*ROOT.glob("export/targets/tensorrt/*.py"), *ROOT.glob("gcbm_serve/backends/tensorrt*.py")]
CLASS_OF = {
    "builder": "Builder",
    "cache": "ITimingCache",
    "config": "IBuilderConfig",
    "context": "IExecutionContext",
    "_engine": "ICudaEngine",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "problem": "ParserError",
    "profile": "IOptimizationProfile",
    "runtime": "Runtime",
    "runtime_config": "IRuntimeConfig",
}
RTX_ONLY = {
    "ComputeCapability",
    "ComputeCapability.CURRENT",
    "CudaGraphStrategy",
    "CudaGraphStrategy.WHOLE_GRAPH_CAPTURE",
    "IBuilderConfig.num_compute_capabilities",
    "IBuilderConfig.set_compute_capability",
    "IRuntimeConfig.cuda_graph_strategy",
}
STAND_IN = """
void createInferBuilder_INTERNAL() {} void createInferRefitter_INTERNAL() {}
void createInferRuntime_INTERNAL() {} void createNvOnnxParser_INTERNAL() {}
void createNvOnnxParserRefitter_INTERNAL() {} void getNvOnnxParserVersion() {}
void getBuilderPluginRegistry() {} void getPluginRegistry() {} void initLibNvInferPlugins() {}
"""
FIND_MISSING = """
import importlib, json, operator, sys
module, missing = importlib.import_module(sys.argv[1]), []
for name in sys.argv[2:]:
    try:
        operator.attrgetter(name)(module)
    except AttributeError:
        missing.append(name)
print(json.dumps(missing))
"""


def names_used():
    """Such as "IBuilderConfig.set_flag" for `config.set_flag`: our variables are named for their classes."""
    nodes = (node for source in SOURCES for node in ast.walk(ast.parse(source.read_text())))
    for chain in (ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)):
        if match := re.fullmatch(r"(?:self\.)?(?:_?library\.)?(\w+)\.([\w.]+)", chain):
            owner, name = match.groups()
            if owner == "trt":
                yield name
            elif owner in CLASS_OF:
                yield f"{CLASS_OF[owner]}.{name}"


def missing_from(module, **environment):
    used = set(names_used())
    assert {name.partition(".")[0] for name in used} > set(CLASS_OF.values())
    command = [sys.executable, "-c", FIND_MISSING, module, *used]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return set(json.loads(result.stdout))


def test_names_in_tensorrt_rtx():
    require("tensorrt_rtx")
    assert missing_from("tensorrt_rtx") == set()


@pytest.mark.skipif(sys.platform != "linux", reason="The stand-in libraries are built for Linux")
def test_names_in_tensorrt(tmp_path):
    """The bindings load against empty stand-ins for TensorRT's own libraries, which are several GB."""
    require("tensorrt_bindings")
    major = version("tensorrt-cu13-bindings").partition(".")[0]
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / f"lib{library}.so.{major}"]
        subprocess.run(command, input=STAND_IN, text=True, check=True)
    assert missing_from("tensorrt_bindings", LD_LIBRARY_PATH=str(tmp_path)) == RTX_ONLY


def test_cuda_accepts_the_arguments_of_every_call(monkeypatch):
    """Without a GPU each call fails, but only after the bindings have checked its name and arguments."""
    require("tensorrt_rtx")
    cudart, made = import_module("cuda.bindings.runtime"), set()
    if cudart.cudaGetDeviceCount()[0] == cudart.cudaError_t.cudaSuccess:
        pytest.xfail("A real GPU would act on the made-up addresses")  # CI allows no skip.
    checked_call, memory = cuda_runtime._call, np.zeros(16, np.uint8)

    def pretend_success(module, function, *args):
        made.add(function)
        with pytest.raises(BackendError, match=f"{function} failed: "):
            checked_call(module, function, *args)
        if function == "cudaGetDeviceProperties":
            return cudart.cudaDeviceProp()
        return memory.ctypes.data if "Malloc" in function else 0

    monkeypatch.setattr(cuda_runtime, "_call", pretend_success)
    assert cuda_runtime.current_gpu().capability == (0, 0)
    with ExitStack() as resources:
        stream = cuda_runtime.Stream(resources)
        stream.activate()
        host, device = stream.pinned_array((4,), np.float32), stream.device_memory(16)
        stream.upload(host, device)
        stream.capture(lambda: stream.download(device, host))()
        stream.wait()
    assert made == set(re.findall(r'"(cuda[A-Z]\w+)"', Path(cuda_runtime.__file__).read_text()))
