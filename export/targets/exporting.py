"""What `gcbm export` writes: a bundle from a run, and from either the forms that other systems load."""

from contextlib import ExitStack
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from export.targets.portable import check_portable_destination, write_portable
from export.targets.triton import check_repository, write_repository
from gcbm_serve import api
from gcbm_serve.bundle.artifacts import BUNDLE, locate
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import OutputError, SettingsError
from gcbm_serve.system.storage import StrPath


def export(
    run: StrPath,
    out: StrPath | None,
    portable: StrPath | None,
    triton: StrPath | None,
    force: bool,
    **how: Any,
) -> Path:
    """See `gcbm_serve.export`. `how` is for `export_run`."""
    bundle, graph, repository = (
        None if to is None else Path(to).expanduser() for to in (out, portable, triton)
    )
    targets = [target for target in (bundle, graph, repository) if target]
    if not targets:
        raise SettingsError("Say what to write: --out BUNDLE, --portable FILE.onnx or --triton FOLDER.")
    kind, source = locate(run)
    from_bundle, defaults = kind is BUNDLE and bundle is None, api.export.__kwdefaults__ or {}
    if kind is BUNDLE and (changed := [name for name in how if how[name] != defaults[name]]):
        is_tuned = "precision" in changed and kind.read_index(source, Manifest).tuning
        raise SettingsError(
            f"--{changed[0].replace('_', '-')} is for a run, and {run} is a bundle already."
            + (" A tuned bundle is fp32 or int8, as gcbm tune has judged it." if is_tuned else "")
        )
    _check_apart([source, *targets] if from_bundle else targets)
    if graph:
        check_portable_destination(graph, force)
    if repository:
        check_repository(repository, force)
    with ExitStack() as stack:
        if not from_bundle:
            from export.bundle.writing import export_run  # Only this way needs PyTorch.

            folder = bundle or Path(stack.enter_context(TemporaryDirectory(prefix="gcbm-")), "bundle")
            source = export_run(run, folder, force=force, **how)
        if graph or repository:
            opened = open_bundle(source)
            if graph:
                write_portable(opened, graph)
            if repository:
                write_repository(opened, repository, force)
    return targets[0]


def _check_apart(paths: list[Path]) -> None:
    """A bundle or a repository that held anything else could no longer be replaced."""
    for inner, outer in permutations(paths, 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise OutputError(f"{inner} would lie inside {outer}. Put it beside that.")
