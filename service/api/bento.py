"""What `bentoml build` puts into a bento: the code, the chosen bundle, and what the chosen backend needs."""

import shutil
from pathlib import Path
from typing import Any

import bentoml
from bentoml.images import Image
from bentoml.models import BentoModel

from gcbm_serve.bundle.artifacts import PACKAGED
from gcbm_serve.bundle.engines import engine_folders
from gcbm_serve.bundle.model_store import stored_tag
from gcbm_serve.bundle.opening import Bundle, open_bundle
from gcbm_serve.errors import SettingsError
from gcbm_serve.system.entry_points import PACKAGES_ROOT
from service.api.requirements import requirements
from service.api.startup import exit_on_mistake, log
from service.api.storing import store_by_content
from service.intake.settings import ServiceSettings, variable

_PACKAGES = ("gcbm_serve", "service")


def bento_options(settings: ServiceSettings) -> dict[str, Any]:
    """For `bentoml.service`. A container starts on the backend that it was built for, or not at all."""
    named = [] if settings.backend == "auto" else [{"name": variable("backend"), "value": settings.backend}]
    return {"image": _ImageWithCode(lock_python_packages=False), "envs": named}


class _ImageWithCode(Image):
    """BentoML takes code only from the folder that it builds in, where an installed package is not."""

    def freeze(self, bento_fs: Path, envs: list[Any], platform_: str | None = None) -> Any:
        """BentoML calls it only to build. `envs` has those of a user's bentofile.yaml, and then ours."""
        backend = {env.name: env.value for env in envs}.get(variable("backend")) or "auto"
        with exit_on_mistake():
            bundle = _chosen_bundle()
            needed = requirements(bundle, backend)
        if backend == "auto" and engine_folders(bundle):
            log.warning("This bento is for the CPU. To use its engines, build with GCBM_BACKEND=tensorrt.")
        listed = self.python_requirements.splitlines()  # In the checkout, BentoML has read pyproject.toml.
        self.python_packages(*(line for line in needed if line not in listed))
        left_out = shutil.ignore_patterns("__pycache__", ".*", PACKAGED.name)
        for name in _PACKAGES:
            shutil.copytree(
                PACKAGES_ROOT / name, bento_fs / "src" / name, ignore=left_out, dirs_exist_ok=True
            )
        return super().freeze(bento_fs, envs, platform_)


class ChosenBundle(BentoModel):
    """The bundle that `GCBM_MODEL` names. A folder goes into BentoML's model store when a bento is built."""

    def __init__(self) -> None:
        super().__init__("chosen")

    def to_info(self, alias: str | None = None) -> Any:
        with exit_on_mistake():
            bundle = _chosen_bundle()
            return BentoModel(stored_tag(bundle.folder) or store_by_content(bundle)).to_info(alias)

    def resolve(self, *args: Any, **kwargs: Any) -> Any:
        """Served from source, the bundle is read where it lies."""


def _chosen_bundle() -> Bundle:
    if (model := ServiceSettings.from_environment().model) is None:
        raise SettingsError(
            f"A bento needs a model. Set {variable('model')} to a bundle's folder, a tag in BentoML's model "
            "store or a packaged model's name."
        )
    return open_bundle(model)


def bundle_inside(bento: bentoml.Bento) -> str:
    (service,) = bento.info.services
    (model,) = service.models
    return str(model.to_model().resolve().path)
