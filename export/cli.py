"""`gcbm export`"""

from pathlib import Path
from typing import Annotated

import typer

from export.checks.gate import exit_if_refused
from gcbm_serve.system.terminal import notice


def export(
    run: Annotated[
        str,
        typer.Argument(
            help="A run's folder, or a packaged model's name. For --portable and --triton, also a bundle."
        ),
    ],
    out: Annotated[Path | None, typer.Option(help="The bundle's folder.")] = None,
    portable: Annotated[
        Path | None, typer.Option(help="Write one ONNX file that takes a decoded image of any size.")
    ] = None,
    triton: Annotated[
        Path | None, typer.Option(help="Write a Triton model repository to this folder.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Where the run's images are, if they have moved.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The run's encoder, if it has moved or was never named.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace what an earlier export wrote.")] = False,
    precision: Annotated[str, typer.Option(help="fp32; fp16, for GPUs; or int8.")] = "fp32",
    check_images: Annotated[
        int, typer.Option(min=1, help="Measure fp16 or int8 against fp32 on this many validation images.")
    ] = 256,
    min_agreement: Annotated[
        float | None,
        typer.Option(help="The share of them whose class must not change: 0.98 for fp16, 0.95 for int8."),
    ] = None,
) -> None:
    """Write a run as a bundle of ONNX graphs. No bundle is written unless they agree with PyTorch.

    If an fp16 or int8 variant strays too far from fp32, it is refused and the exit code is 1.
    """
    from export import exporting

    with exit_if_refused():
        exporting.export(
            run,
            out,
            portable=portable,
            triton=triton,
            images=images,
            encoder=encoder,
            force=force,
            precision=precision,
            check_images=check_images,
            min_agreement=min_agreement,
        )
    if portable:
        print(f"Wrote the portable graph {portable}.")
    if triton:
        print(
            f"Wrote the model repository {triton}. Such repositories have not been tried on a Triton server."
        )
    if out:
        print(f"Wrote the bundle {out}.")
        notice(f"Next: gcbm predict {out} IMAGE, or gcbm serve {out}")
