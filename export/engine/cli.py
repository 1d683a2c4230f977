"""`gcbm build-engine`"""

from pathlib import Path
from typing import Annotated

import typer

from export.checks.gate import exit_if_refused
from gcbm_serve.bundle.engines import BuildOptions, Hardware

_DEFAULT = BuildOptions()


def build_engine(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a packaged model's name.")],
    max_batch: Annotated[
        int, typer.Option(min=1, max=4096, help="The largest batch of one pass. Larger ones are split.")
    ] = _DEFAULT.max_batch,
    opt_batch: Annotated[
        int, typer.Option(min=1, help="The batch that kernels are chosen for.")
    ] = _DEFAULT.opt_batch,
    workspace_mb: Annotated[
        int | None, typer.Option(min=1, max=2**30, help="Limit the GPU memory for a layer's scratch.")
    ] = None,
    hardware: Annotated[Hardware, typer.Option(help="The GPUs that it must run on.")] = _DEFAULT.hardware,
    version_compatible: Annotated[
        bool,
        typer.Option("--version-compatible", help="Let later TensorRT of the same major version run it."),
    ] = False,
    timing_cache: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The file of kernel timings to reuse. By default, in the cache."),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of images to check it on, in place of synthetic ones.")
    ] = None,
) -> None:
    """Build a TensorRT engine for this machine, in the bundle's precision, and put it in the bundle.

    If there is a GPU, the engine is kept only if it agrees with ONNX Runtime.
    """
    from export.engine.build import build

    options = BuildOptions(
        max_batch=max_batch,
        opt_batch=opt_batch,
        workspace_mb=workspace_mb,
        hardware=hardware,
        version_compatible=version_compatible,
    )
    with exit_if_refused():
        print(f"Wrote the engine {build(bundle, options, timing_cache, images)}.")
