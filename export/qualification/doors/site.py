"""One bundle, and all that is built or started to reach it through a door."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from gcbm_serve import api
from gcbm_serve.backends.base import NotSetUpError
from gcbm_serve.backends.cuda_runtime import current_gpu
from gcbm_serve.backends.onnx_runtime import cpu_session
from gcbm_serve.backends.tensorrt_library import load_tensorrt
from gcbm_serve.bundle.artifacts import ENGINES_FOLDER
from gcbm_serve.bundle.engines import BuildOptions
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import BackendError, MissingExtraError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.system.local_server import Program, local_server, serving

_TRITON = Program("--http-address", "--http-port", "/v2/health/ready")


class Site(ExitStack):
    """Each part is made when a door first needs it, and goes with the site. The bundle stays as it is."""

    def __init__(self, folder: Path, images: Path | None = None) -> None:
        """An engine is checked on the folder of `images`."""
        super().__init__()
        self.bundle, self._images = open_bundle(folder), images
        self.folder, self.model = self.bundle.folder, self.bundle.manifest
        self._scratch = self.enter_context(TemporaryDirectory(prefix="gcbm-"))
        self.predictor: Callable[[str], Predictor] = cache(self._load)

    def new_folder(self) -> Path:
        return Path(mkdtemp(dir=self._scratch))

    @cached_property
    def with_engine(self) -> Path:
        """A copy of the bundle, with a new engine for this machine."""
        try:
            load_tensorrt()
        except MissingExtraError as error:
            raise NotSetUpError(str(error)) from error
        try:
            current_gpu()
        except BackendError as error:
            raise NotSetUpError(str(error)) from error
        from export.targets.tensorrt.build import build  # It needs onnx, which comes with TensorRT's extra.

        others = shutil.ignore_patterns(ENGINES_FOLDER)
        copy = shutil.copytree(self.folder, self.new_folder() / "bundle", ignore=others)
        build(copy, BuildOptions(), images=self._images)
        return Path(copy)

    @cached_property
    def portable(self) -> Path:
        return api.export(self.folder, portable=self.new_folder() / "portable.onnx")

    @cached_property
    def portable_session(self) -> Any:
        return cpu_session(self.portable)

    @cached_property
    def repository(self) -> Path:
        return api.export(self.folder, triton=self.new_folder() / "models")

    @cached_property
    def service(self) -> str:
        """Its URL."""
        if find_spec("bentoml") is None:
            raise MissingExtraError.of("The service", "serve", "bentoml")
        return self.enter_context(local_server(self.folder)).url

    @cached_property
    def triton(self) -> str:
        """Its URL."""
        if not (program := shutil.which("tritonserver")):
            raise NotSetUpError("tritonserver is not on the PATH.")
        if find_spec("httpx") is None:
            raise MissingExtraError.of("Asking Triton", "serve", "httpx")
        flags = [f"--model-repository={self.repository}", "--allow-grpc=false", "--allow-metrics=false"]
        return self.enter_context(serving([program, *flags], program=_TRITON)).url

    def _load(self, backend: str) -> Predictor:
        return Predictor.load(self.with_engine if backend == "tensorrt" else self.folder, backend)
