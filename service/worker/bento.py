"""What `bentoml build` adds to the code: the chosen bundle, and what the chosen backend needs."""

import shutil
from typing import Any

import bentoml
from bentoml.exceptions import NotFound
from bentoml.images import Image
from bentoml.models import BentoModel

from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.system.storage import file_sha256
from service.settings import Settings
from service.worker.startup import exit_on_mistake, warn_of_example

_STORE_NAME = "gcbm-bundle"
_RUNTIMES = {"cuda": ["onnxruntime-gpu[cuda,cudnn]"], "openvino": ["onnxruntime", "openvino"]}


def container_image(settings: Settings) -> Image:
    """pyproject.toml lists the other requirements. The two ONNX Runtimes overwrite each other."""
    image: Image = Image().python_packages(*_RUNTIMES.get(settings.backend, ["onnxruntime"]))
    return image


class ChosenBundle(BentoModel):
    """The bundle that `GCBM_MODEL` names. It goes into BentoML's model store only when a bento is built."""

    def __init__(self) -> None:
        super().__init__(_STORE_NAME)

    def to_info(self, alias: str | None = None) -> Any:
        with exit_on_mistake():
            settings = Settings.from_environment()
            warn_of_example(settings)
            bundle = open_bundle(settings.model_source)
        tag = f"{_STORE_NAME}:{file_sha256(bundle.folder / BUNDLE.index_file)[:16]}"
        try:
            bentoml.models.get(tag)
        except NotFound:
            with bentoml.models.create(tag, labels={"model_id": bundle.manifest.model_id}) as stored:
                shutil.copytree(bundle.folder, stored.path, dirs_exist_ok=True)
        return BentoModel(tag).to_info(alias)

    def resolve(self, *args: Any, **kwargs: Any) -> Any:
        """Served from source, the bundle is read where it lies."""


def bundle_inside(bento: bentoml.Bento) -> str:
    (model,) = bento.info.all_models
    return str(model.to_model().resolve().path)
