"""From a bundle to a checked engine inside it."""

from pathlib import Path

from export.checks import GateError
from export.checks.fidelity import check_backend
from export.checks.images import Sample, bundle_sample
from export.graph.composing import require_inputs, serialized
from export.graph.model import model_graph
from export.graph.parts import ModelParts
from export.targets.tensorrt.plan import compile_plan
from gcbm_serve.backends.cuda_runtime import current_gpu
from gcbm_serve.backends.self_test import objection_to
from gcbm_serve.backends.tensorrt import TensorRtBackend
from gcbm_serve.backends.tensorrt_library import Library, load_tensorrt
from gcbm_serve.bundle.artifacts import ENGINES_FOLDER
from gcbm_serve.bundle.engines import (
    ENGINE,
    PLAN_FILE,
    BuildOptions,
    Engine,
    EngineIndex,
    Gpu,
    Hardware,
    Host,
    source_graph,
)
from gcbm_serve.bundle.model_store import check_not_stored
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.errors import BackendError, SettingsError
from gcbm_serve.system.folders import atomic_folder
from gcbm_serve.system.storage import StrPath, cache_folder, file_sha256
from gcbm_serve.system.terminal import notice

_ADVICE = "No engine was written. Try a bundle of higher precision."


def build(source: StrPath, options: BuildOptions, images: Path | None = None) -> Path:
    """Return the engine's folder. An earlier engine for this machine stays until this one is accepted."""
    bundle = open_bundle(source)
    check_not_stored(bundle.folder)
    library = load_tensorrt()
    _check_options(options, library)
    host = library.host(_gpu(library))
    sample = bundle_sample(bundle, images)
    timing_cache = cache_folder("tensorrt") / f"{host.slug}.timings"
    folders = [_build_stage(stage, library, host, options, timing_cache, sample) for stage in bundle.stages()]
    return folders[-1]


def _build_stage(
    bundle: Bundle, library: Library, host: Host, options: BuildOptions, timing_cache: Path, sample: Sample
) -> Path:
    folder, graph = bundle.graphs / ENGINES_FOLDER / host.slug, bundle.graphs / source_graph(bundle)
    with atomic_folder(folder, ENGINE.index_file, force=True) as staged:
        notice(f"Building {graph} in {bundle.manifest.precision} with {host.library} {host.version}")
        plan = compile_plan(library, _engine_graph(bundle), options, host, timing_cache)
        (staged / PLAN_FILE).write_bytes(plan.serialized)
        index = EngineIndex(
            format_version=ENGINE.format_version,
            host=host,
            options=options,
            graph_sha256=bundle.sha256(source_graph(bundle)),
            inputs=plan.inputs,
            outputs=plan.outputs,
            files={PLAN_FILE: file_sha256(staged / PLAN_FILE)},
        )
        if host.gpu:
            backend = TensorRtBackend(bundle, engine=Engine(staged, index))
            fidelity = check_backend(backend, bundle, sample, "The engine", _ADVICE)
            if objection := objection_to(backend, bundle):
                raise GateError(f"The engine is refused: {objection}. {_ADVICE}")
            index = index.model_copy(update={"fidelity": fidelity})
            notice(f"The engine against ONNX Runtime: {fidelity}.")
        else:
            notice("There is no GPU here, so the engine has not been run. It is checked when it is loaded.")
        ENGINE.write_index(staged, index)
    return folder


def _engine_graph(bundle: Bundle) -> bytes:
    file = bundle.listed(source_graph(bundle))
    head, encoders = ModelParts.read(bundle, file)
    return serialized(require_inputs(model_graph(encoders[file], head, bundle.manifest, static=True)))


def _check_options(options: BuildOptions, library: Library) -> None:
    if options.opt_batch > options.max_batch:
        raise SettingsError(f"--opt-batch {options.opt_batch} is more than --max-batch {options.max_batch}.")
    if library.is_rtx and options.version_compatible:
        raise SettingsError("TensorRT-RTX has no --version-compatible. Build again after each upgrade.")
    if options.hardware is Hardware.SAME_CAPABILITY and not hasattr(
        library.trt.HardwareCompatibilityLevel, "SAME_COMPUTE_CAPABILITY"
    ):
        raise SettingsError(f"TensorRT {library.trt.__version__} has no --hardware {options.hardware.value}.")


def _gpu(library: Library) -> Gpu | None:
    try:
        gpu = current_gpu()
    except BackendError:
        if library.is_rtx:
            return None
        raise
    library.check_runs_on(gpu)
    return gpu
