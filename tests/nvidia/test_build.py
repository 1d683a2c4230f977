"""`gcbm build-engine`: with the real TensorRT-RTX, then on fakes for what needs a GPU or TensorRT itself."""

import json
import signal
import subprocess
import sys

import onnx
import pytest

from export.targets.tensorrt.build import build
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.storage import file_sha256
from tests.nvidia.real import require


def test_the_command_builds_without_torch(bundle):
    require("tensorrt_rtx")
    code = "import sys; sys.modules['torch'] = None; from gcbm_serve.commands.main import main; main()"
    flags = ["--max-batch", "8", "--opt-batch", "2", "--workspace-mb", "256", "--hardware", "ampere-plus"]
    command = [sys.executable, "-c", code, "build-engine", bundle, *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    (index,) = (json.loads(path.read_text()) for path in bundle.glob("engines/*/engine.json"))
    assert index["graph_sha256"] == open_bundle(bundle).manifest.plain_files["model.onnx"]
    assert (index["host"]["gpu"] is None) == (index["fidelity"] is None) == ("not been run" in result.stderr)


def test_the_parsers_own_words_are_passed_on(bundle, gcbm):
    require("tensorrt_rtx")
    manifest, model = open_bundle(bundle).manifest, onnx.load(bundle / "model.onnx")
    node = next(node for node in model.graph.node if node.op_type == "Softmax")
    node.op_type = "Hardermax"
    onnx.save(model, bundle / "model.onnx")
    files = manifest.files | {"model.onnx": file_sha256(bundle / "model.onnx")}
    BUNDLE.write_index(bundle, manifest.model_copy(update={"files": files}))
    assert f"Hardermax node '{node.name}': " in gcbm("build-engine", bundle, code=2).err
    assert not list(bundle.glob("engines/*"))


def test_options_reach_the_fake_builder(bundle, fake_trt, gcbm, tmp_path, sign_images, monkeypatch):
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path))
    flags = ["--max-batch", 8, "--opt-batch", 2, "--workspace-mb", 3, "--hardware", "ampere-plus"]
    flags += ["--version-compatible", "--images", sign_images[0].parent]
    for _ in range(2):
        assert "on 28 images, top-1 agreement 100.0%" in gcbm("build-engine", bundle, *flags).err
    config = fake_trt.config
    assert config.shapes == {
        "pixels": ((1, 32, 32, 3), (2, 32, 32, 3), (8, 32, 32, 3)),
        "concept_override": ((1, 13), (2, 13), (8, 13)),
        "trust": ((1,), (2,), (8,)),
    }
    assert config.flags == {fake_trt.BuilderFlag.VERSION_COMPATIBLE}
    assert config.limits == {fake_trt.MemoryPoolType.WORKSPACE: 3 * 2**20}
    assert config.hardware_compatibility_level == fake_trt.HardwareCompatibilityLevel.AMPERE_PLUS
    (timings,) = tmp_path.glob("tensorrt/*.timings")
    assert timings.read_bytes() == b"tt"  # The second build added to the first one's.


@pytest.mark.parametrize("error", [0.1, float("nan")])
@pytest.mark.parametrize("output", ["class_logits", "concept_probs", "contributions", "bias", "state"])
def test_a_wrong_fake_engine_is_refused_and_the_last_one_kept(output, error, bundle, fake_trt, gcbm):
    kept = build(bundle, BuildOptions(max_batch=3))
    fake_trt.errors[output] = error
    assert "The engine is refused" in gcbm("build-engine", bundle, code=1).err
    assert list(kept.parent.iterdir()) == [kept]
    assert json.loads((kept / "engine.json").read_text())["options"]["max_batch"] == 3


def test_ctrl_c_stops_the_fake_builder(bundle, fake_trt):
    fake_trt.during_build = lambda: signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        build(bundle, BuildOptions())
    assert not list(bundle.glob("engines/*"))


def test_mistakes_name_their_cause(bundle, fake_trt, gcbm, tmp_path, monkeypatch):
    monkeypatch.setenv("GCBM_CACHE", str(tmp_path))

    def message(*flags):
        return gcbm("build-engine", bundle, *flags, code=2).err

    assert "--opt-batch 9 is more than --max-batch 8" in message("--max-batch", 8, "--opt-batch", 9)
    assert "holds no image" in message("--images", tmp_path / "nowhere")
    timings = tmp_path / "tensorrt" / f"{build(bundle, BuildOptions()).name}.timings"
    timings.write_text("mine")
    assert "is not a timing cache" in message()
    assert timings.read_text() == "mine"
    timings.unlink()
    fake_trt.gpu.failing.add("build_serialized_network")
    assert "TensorRT can't build the engine: a fake fault." in message()
    fake_trt.gpu.failing.add("cudaGetDevice")
    assert "No NVIDIA GPU can be used" in message()


def test_a_version_compatible_build_without_the_lean_runtime_names_it(bundle, fake_trt, gcbm, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_lean_libs", None)
    fake_trt.__version__ = "99.1"  # No system has a library of this version.
    fake_trt.gpu.failing.add("build_serialized_network")
    message = gcbm("build-engine", bundle, "--version-compatible", code=2).err
    assert "pip install tensorrt-lean==99.1" in message
