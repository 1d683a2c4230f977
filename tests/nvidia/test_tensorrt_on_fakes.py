"""The TensorRT backend's own logic, on a fake GPU."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir
import pytest

from export.checks.fidelity import random_overrides
from export.qualification import backends as qualification
from export.qualification.doors import DOORS
from export.targets.tensorrt.build import build
from gcbm_serve import BackendError, Predictor
from gcbm_serve.backends.tensorrt_library import load_tensorrt
from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.records.contract import MODEL_OUTPUTS
from gcbm_serve.system.storage import file_sha256
from tests.nvidia.real import require


@pytest.fixture
def engine(bundle, fake_trt):
    return build(bundle, BuildOptions(max_batch=6))


def assert_alike(found, expected):
    for name in MODEL_OUTPUTS:
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-4, rtol=0)


def test_every_batch_and_kind_of_override(bundle, engine, predictor, pixels, fake_gpu):
    on_gpu, rng = Predictor.load(bundle, "tensorrt"), np.random.default_rng(0)
    allocated, kept = set(fake_gpu.held), []
    for size in (1, 6, 2, 5, 3, 4, 7, 20, 1):
        for rows in (size, 1, 0):
            override = random_overrides(predictor.manifest, rows, rng) if rows else None
            batch = rng.permutation(pixels)[:size]
            kept.append((on_gpu.run(batch, override), predictor.run(batch, override)))
    for found, expected in kept:  # Afterwards, so that an answer that a later one overwrote would show.
        assert_alike(found, expected)
    assert set(fake_gpu.held) == allocated


def test_small_batches_replay_graphs_and_large_ones_are_split(bundle, engine, pixels, fake_gpu):
    on_gpu = Predictor.load(bundle, "tensorrt")
    fake_gpu.calls.clear()
    on_gpu.run(pixels[:14])
    assert (fake_gpu.calls["execute_async_v3"], fake_gpu.calls["cudaGraphLaunch"]) == (2, 1)


def test_threads_get_their_own_answers(bundle, engine, predictor, pixels):
    on_gpu = Predictor.load(bundle, "tensorrt")
    batches = [pixels[start : start + size] for start in range(10) for size in (1, 2, 5, 8)]
    with ThreadPoolExecutor(8) as pool:
        for batch, found in zip(batches, pool.map(on_gpu.run, batches), strict=True):
            assert_alike(found, predictor.run(batch))


def test_a_correction_stays_on_the_cpu(bundle, engine, sign_images, fake_gpu, capsys):
    model = Predictor.load(bundle)
    assert model.backend == "tensorrt"
    assert "Using the tensorrt backend" in capsys.readouterr().err
    first = model.predict(sign_images[0])
    fake_gpu.calls.clear()
    assert model.intervene(first, {"shape": "square"}).concept("shape::square").overridden
    assert not fake_gpu.calls
    del model
    assert not fake_gpu.held


@pytest.mark.parametrize(
    "call",
    [
        *("deserialize_cuda_engine", "create_execution_context", "set_tensor_address", "set_input_shape"),
        *("execute_async_v3", "cudaStreamCreateWithFlags", "cudaMalloc", "cudaMallocHost", "cudaMemcpyAsync"),
        "cudaStreamSynchronize",
    ],
)
def test_a_failure_while_loading_is_loud_and_leaks_nothing(call, bundle, engine, fake_gpu):
    fake_gpu.failing.add(call)
    with pytest.raises(BackendError, match=r"(can't|failed).*gcbm build-engine '.*my bundle' --max-batch 6"):
        Predictor.load(bundle, "tensorrt")
    assert not fake_gpu.held


@pytest.mark.parametrize(
    "call", ["cudaSetDevice", "cudaGraphLaunch", "cudaMemcpyAsync", "set_input_shape", "execute_async_v3"]
)
def test_a_failed_pass_raises_and_spoils_no_later_one(call, bundle, engine, predictor, pixels, fake_gpu):
    on_gpu = Predictor.load(bundle, "tensorrt")
    fake_gpu.failing.add(call)
    with pytest.raises(BackendError):
        on_gpu.run(pixels[:7])
    assert not fake_gpu.queue
    fake_gpu.failing.clear()
    assert_alike(on_gpu.run(pixels[7:14]), predictor.run(pixels[7:14]))


def test_an_engine_that_cannot_be_captured_still_runs(bundle, engine, predictor, pixels, fake_gpu, capsys):
    fake_gpu.failing.add("capture")
    assert_alike(Predictor.load(bundle, "tensorrt").run(pixels[:1]), predictor.run(pixels[:1]))
    assert "without a CUDA graph" in capsys.readouterr().err


def test_rtx_is_left_to_capture_its_own_graphs(bundle, fake_trt, predictor, pixels, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", fake_trt)
    load_tensorrt.cache_clear()
    assert "tensorrt-rtx" in build(bundle, BuildOptions(max_batch=6)).name
    assert_alike(Predictor.load(bundle, "tensorrt").run(pixels), predictor.run(pixels))
    assert not fake_trt.gpu.calls["cudaStreamBeginCapture"]


def test_rtx_on_a_gpu_that_it_doesnt_support(bundle, fake_gpu, gcbm):
    """The real library, which on an H100 builds an engine and then fails to load it."""
    require("tensorrt_rtx")
    fake_gpu.failing.add("cudaGetDevice")
    build(bundle, BuildOptions(max_batch=1))
    fake_gpu.failing.clear()
    fake_gpu.gpu.major, fake_gpu.gpu.minor = 9, 0
    cause = "doesn't run on Fake GPU (compute capability 9.0). For this GPU, install TensorRT itself"
    assert cause in gcbm("build-engine", bundle, code=2).err
    assert cause in gcbm("doctor", code=1).out
    with pytest.raises(BackendError, match=re.escape(cause)):
        Predictor.load(bundle, "tensorrt")
    fake_gpu.gpu.major, fake_gpu.gpu.minor = 8, 9
    assert cause[:14] not in gcbm("doctor").out


@pytest.fixture
def new_bundle(exported, tmp_path):
    return shutil.copytree(exported("graph-cbm"), tmp_path / "new")


def test_a_new_bundle_keeps_its_engine_when_it_is_calibrated(new_bundle, fake_trt, signs, tmp_path, gcbm):
    build(new_bundle, BuildOptions())
    assert Predictor.load(new_bundle).backend == "tensorrt"
    (tmp_path / "few.csv").write_text("\n".join(signs.read_text().splitlines()[::3]))
    assert (
        "gcbm build-engine"
        in gcbm("calibrate", new_bundle, tmp_path / "few.csv", "--images", signs.parent).err
    )
    assert Predictor.load(new_bundle).backend == "tensorrt"


def test_an_engine_of_format_1_loads(frozen_bundle, fake_trt, monkeypatch, sign_images, tmp_path):
    """It takes no trust, and has an earlier rule."""
    new_bundle = shutil.copytree(frozen_bundle, tmp_path / "old")
    as_it_is = ir.load(new_bundle / "model.onnx").graph
    monkeypatch.setattr("export.targets.tensorrt.build.model_graph", lambda *_, **__: as_it_is)
    monkeypatch.setattr("export.targets.tensorrt.build.check_backend", lambda *_: None)
    changes = {"format_version": 1, "graph_sha256": file_sha256(new_bundle / "model.onnx")}
    edit_index(build(new_bundle, BuildOptions()), lambda index: index.update(changes))
    found, expected = (
        Predictor.load(new_bundle, on).predict(sign_images[0], {"shape": "square"})
        for on in ("tensorrt", "cpu")
    )
    assert found.logit == pytest.approx(expected.logit, abs=1e-4)


@pytest.mark.parametrize("has_test_image", [True, False])
@pytest.mark.parametrize(
    ("output", "error"), [("concept_probs", 0.1), ("state", 1), ("class_logits", np.nan)]
)
def test_an_engine_that_was_built_blind_and_answers_wrongly_is_never_chosen(
    output, error, has_test_image, new_bundle, fake_trt, capsys
):
    edit_index(build(new_bundle, BuildOptions(max_batch=1)), lambda index: index.update(fidelity=None))
    if not has_test_image:
        shutil.rmtree(new_bundle / "example")
    assert Predictor.load(new_bundle).backend == "tensorrt"
    fake_trt.errors[output] = error
    with pytest.raises(BackendError, match="is refused"):
        Predictor.load(new_bundle, "tensorrt")
    assert Predictor.load(new_bundle).backend == "cpu"
    assert "is refused" in capsys.readouterr().err


def test_qualify_times_a_gpu_from_files_and_takes_its_engine_to_the_doors(new_bundle, fake_trt, monkeypatch):
    monkeypatch.setattr(qualification, "_SECONDS", 0)
    monkeypatch.setattr(qualification, "_FED_IMAGES", 8)
    monkeypatch.setattr(qualification, "DOORS", {name: DOORS[name] for name in ("gcbm score", "engine")})
    assert qualification.try_backend("tensorrt", new_bundle, None).timing.files_per_second > 0
    result = qualification.try_doors(new_bundle, None)
    assert (result.status, result.on_gpu) == ("passed", True)
    assert not (new_bundle / "engines").exists()


def test_pixels_of_another_shape_are_refused(bundle, engine, pixels):
    with pytest.raises(ValueError, match="pixels must be"):
        Predictor.load(bundle, "tensorrt").run(pixels[:, :1])


def edit_index(engine, change):
    index = json.loads((engine / "engine.json").read_text())
    change(index)
    (engine / "engine.json").write_text(json.dumps(index))


SPOILERS = {
    "another model.onnx": lambda engine, trt: edit_index(engine, lambda i: i.update(graph_sha256="0")),
    "built on Plan 9": lambda engine, trt: edit_index(engine, lambda i: i["host"].update(platform="Plan 9")),
    "this is tensorrt 10.7.0": lambda engine, trt: setattr(trt, "__version__", "10.7.0"),
    "this is Other GPU": lambda engine, trt: setattr(trt.gpu.gpu, "name", b"Other GPU"),
    "doesn't match its hash": lambda engine, trt: (engine / "model.engine").write_bytes(b"cut"),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_stale_or_foreign_engine_is_never_run(cause, bundle, engine, fake_trt, gcbm, sign_images):
    SPOILERS[cause](engine, fake_trt)
    fake_trt.gpu.calls.clear()
    refused = gcbm("predict", bundle, sign_images[0], "--backend", "tensorrt", code=2).err
    automatic = gcbm("predict", bundle, sign_images[0]).err
    for message in (refused, automatic, gcbm("doctor", bundle, code=1).out):
        assert cause in message
        assert f"gcbm build-engine '{bundle}' --max-batch 6" in message
    assert "Using the cpu backend" in automatic
    assert not fake_trt.gpu.calls["deserialize_cuda_engine"]


@pytest.mark.parametrize(
    ("options", "version", "capability", "backend"),
    [
        ({"hardware": "same-capability"}, "10.3.0", (8, 7), "tensorrt"),
        ({"hardware": "same-capability"}, "10.3.0", (8, 9), "cpu"),
        ({"hardware": "ampere-plus"}, "10.3.0", (9, 0), "tensorrt"),
        ({"hardware": "ampere-plus"}, "10.3.0", (7, 5), "cpu"),
        ({"hardware": "ampere-plus", "version_compatible": True}, "10.13.0", (8, 7), "tensorrt"),
        ({"hardware": "ampere-plus", "version_compatible": True}, "11.0.0", (8, 7), "cpu"),
    ],
)
def test_compatibility_reaches_as_far_as_was_asked(options, version, capability, backend, bundle, fake_trt):
    build(bundle, BuildOptions(**options))
    gpu = fake_trt.gpu.gpu
    fake_trt.__version__, gpu.name, (gpu.major, gpu.minor) = version, b"Other GPU", capability
    assert Predictor.load(bundle).backend == backend


def test_without_an_engine_auto_is_silent_and_a_name_is_loud(bundle, capsys):
    assert Predictor.load(bundle).backend == "cpu"
    assert capsys.readouterr().err == ""
    with pytest.raises(BackendError, match=r"has no TensorRT engine.*gcbm build-engine"):
        Predictor.load(bundle, "tensorrt")
