"""`gcbm qualify`"""

from pathlib import Path
from typing import Annotated

import typer


def qualify(
    model: Annotated[
        str | None,
        typer.Argument(help="A run or bundle to try, in place of training. A bundle needs no PyTorch."),
    ] = None,
    out: Annotated[Path, typer.Option(dir_okay=False, help="The JSON report.")] = Path("qualification.json"),
    encoder: Annotated[
        str | None, typer.Option(help="The encoder to train on, in place of two with random weights.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="A folder of images to check the run or bundle on.")
    ] = None,
    require: Annotated[
        list[str] | None, typer.Option(help="A backend whose absence is a failure. Repeat it for several.")
    ] = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Time torch.compile too, which takes minutes.")
    ] = False,
    timeout: Annotated[float, typer.Option(min=1, max=86400, help="The seconds that a step may take.")] = 900,
) -> None:
    """Train and fine-tune, export in each precision, and check and time every backend that is installed.

    It uses the GPU if there is one, and needs no network. It goes on past a failure, and then exits with 1.
    """
    from export.qualification import sequence
    from export.qualification.report import show_report

    report = sequence.qualify(model, sequence.Scope(out, encoder, images, require or [], compiled, timeout))
    show_report(report)
    print(f"Wrote {out}.")
    if not report.passed:
        raise typer.Exit(1)
