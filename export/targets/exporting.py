"""What `gcbm export` writes: a bundle from a run, and from either the forms that other systems load."""

from contextlib import ExitStack
from itertools import permutations
from pathlib import Path
from tempfile import TemporaryDirectory

from export.targets.portable import check_portable_destination, write_portable
from export.targets.triton import check_repository, write_repository
from gcbm_serve.bundle.artifacts import BUNDLE, locate
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.errors import OutputError, SettingsError
from gcbm_serve.options.export import ExportOptions

_FOR_RUNS = ("images", "encoder", "precision", "similar", "check_images", "min_agreement")


def export(options: ExportOptions) -> Path:
    """Write the bundle, the portable graph and the repository that are asked for, and return the first."""
    run, force = options.run, options.force
    bundle, graph, repository = (
        None if to is None else Path(to) for to in (options.out, options.portable, options.triton)
    )
    targets = [target for target in (bundle, graph, repository) if target]
    if not targets:
        raise SettingsError("Say what to write: --out BUNDLE, --portable FILE.onnx or --triton FOLDER.")
    kind, source = locate(run)
    from_bundle = kind is BUNDLE and bundle is None
    changed = [name for name in _FOR_RUNS if getattr(options, name) != getattr(ExportOptions, name)]
    if options.precision == "fp32":  # It asks for no conversion, which a bundle can grant.
        changed.remove("precision")
    if kind is BUNDLE and changed:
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
            source = export_run(options, folder)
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
