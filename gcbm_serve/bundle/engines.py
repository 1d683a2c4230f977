"""A bundle's TensorRT engines: what each was built from and for, and whether it may run here."""

import re
import shlex
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated

from pydantic import ConfigDict, Field

from gcbm_serve.bundle.artifacts import ENGINES_FOLDER, Kind
from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.bundle.upgrades import ENGINE_STEPS
from gcbm_serve.errors import ArtifactError, BackendError
from gcbm_serve.records.contract import MODEL_FILE
from gcbm_serve.records.record import Record

ENGINE = Kind("engine", "engine.json", ENGINE_STEPS)
PLAN_FILE = "model.engine"
TENSORRT_GRAPH_FILE = "model.tensorrt.onnx"
"""In an int8 bundle, the form of `model.onnx` that TensorRT accepts."""
RTX = "tensorrt_rtx"

_AMPERE = (8, 0)


class Hardware(str, Enum):
    """The GPUs that an engine is built to run on. The wider the choice, the slower it may be."""

    THIS_GPU = "this-gpu"
    SAME_CAPABILITY = "same-capability"
    AMPERE_PLUS = "ampere-plus"


class BuildOptions(Record):
    """Each field is the flag of `gcbm build-engine` that has its name."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    max_batch: Annotated[int, Field(ge=1, le=4096)] = 16
    """The largest batch of one pass. Larger ones are split."""
    opt_batch: Annotated[int, Field(ge=1)] = 1
    """The batch that kernels are chosen for."""
    workspace_mb: Annotated[int | None, Field(ge=1, le=2**30)] = None
    """Limit the GPU memory for a layer's scratch."""
    hardware: Hardware = Hardware.THIS_GPU
    """The GPUs that it must run on: this-gpu, same-capability or ampere-plus."""
    version_compatible: bool = False
    """Let later TensorRT of the same major version run it."""

    def command(self, bundle: Path) -> str:
        words = ["gcbm", "build-engine", str(bundle)]
        for name, value in self.model_dump(mode="json", exclude_defaults=True).items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return shlex.join(words)


class Gpu(Record):
    name: str
    capability: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability[0]}.{self.capability[1]})"


class Host(Record):
    """All of a machine that an engine depends on."""

    library: str
    """"tensorrt" or "tensorrt_rtx"."""
    version: str
    platform: str
    gpu: Gpu | None
    """None if there is none. TensorRT-RTX builds all the same."""

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(number) for number in re.findall(r"\d+", self.version))

    @property
    def slug(self) -> str:
        words = f"{self.library} {self.version} {self.platform} {self.gpu.name if self.gpu else 'no gpu'}"
        return re.sub(r"[^a-z0-9.]+", "-", words.lower()).strip("-")


class Tensor(Record):
    dtype: str
    shape: tuple[int, ...]
    """-1 stands for the batch."""


class EngineIndex(Record):
    """`engine.json`"""

    format_version: int
    host: Host
    options: BuildOptions
    graph_sha256: str
    """Of its source graph less the weighing."""
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    fidelity: Fidelity | None = None
    """Against ONNX Runtime on the same graph. None if there was no GPU to run it on."""
    files: dict[str, str]


@dataclass(frozen=True)
class Engine:
    folder: Path
    index: EngineIndex

    def objection(self, bundle: Bundle, here: Host) -> str | None:
        """Why this engine must not run `bundle` on `here`, if it must not."""
        built, options, graph = self.index.host, self.index.options, source_graph(bundle)
        if self.index.graph_sha256 != bundle.sha256(graph):
            return f"was built from another {graph}"
        if built.platform != here.platform:
            return f"was built on {built.platform}, and this is {here.platform}"
        upgraded = built.release[0] == here.release[0] and built.release <= here.release
        if built.library != here.library or not (
            built.version == here.version or (options.version_compatible and upgraded)
        ):
            return (
                f"was built with {built.library} {built.version}, and this is {here.library} {here.version}"
            )
        if not self._fits(here.gpu):
            return (
                f"was built for {built.gpu or 'RTX GPUs from Ampere on'}, and this is {here.gpu or 'no GPU'}"
            )
        return None

    def _fits(self, gpu: Gpu | None) -> bool:
        built, hardware = self.index.host.gpu, self.index.options.hardware
        if gpu is None:
            return False
        if built is None or hardware is Hardware.AMPERE_PLUS:
            return gpu.capability >= _AMPERE
        return gpu.capability == built.capability if hardware is Hardware.SAME_CAPABILITY else gpu == built


def source_graph(bundle: Bundle) -> str:
    """The file that engines are built from."""
    return TENSORRT_GRAPH_FILE if bundle.sha256(TENSORRT_GRAPH_FILE) else MODEL_FILE


def engine_folders(bundle: Bundle) -> list[Path]:
    """Hidden folders are builds that have not finished."""
    return sorted(index.parent for index in bundle.graphs.glob(f"{ENGINES_FOLDER}/[!.]*/{ENGINE.index_file}"))


def choose_engine(bundle: Bundle, here: Host) -> Engine:
    """The engine that was built for `here`, or else any that is compatible with it."""
    objections: list[str] = []
    options = BuildOptions()  # A rebuild keeps those of the nearest engine.
    for folder in sorted(engine_folders(bundle), key=lambda folder: folder.name != here.slug):
        try:
            engine = Engine(folder, ENGINE.read_index(folder, EngineIndex))
            if not objections:
                options = engine.index.options
            objection = engine.objection(bundle, here)
            if objection is None:
                ENGINE.verify(folder, engine.index.files, required=[PLAN_FILE])
                return engine
            objections.append(f"The engine {folder.name} {objection}.")
        except ArtifactError as error:
            objections.append(str(error))
    raise BackendError(
        f"{bundle.folder} has no engine for this machine. {' '.join(objections)} "
        f"Build one with: {options.command(bundle.folder)}"
    )
