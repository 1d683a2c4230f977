"""The HTTP service and its review console: `bentoml serve service:svc`."""

from pkgutil import resolve_name
from typing import Any

import gcbm_serve  # noqa: F401  It turns the dependencies' telemetry off before they load.

__all__ = ["svc"]

svc: Any


def __getattr__(name: str) -> Any:
    """BentoML loads with `svc`, so that `gcbm serve --help` works without it."""
    if name != "svc":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name("service.api.app:ConceptService")
