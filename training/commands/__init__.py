"""The commands of `training`, and the flags that they share. PyTorch loads only once one of them runs."""

from pathlib import Path
from typing import Annotated

import typer

Images = Annotated[Path | None, typer.Option(help="The folder that the image paths are relative to.")]
Embeddings = Annotated[
    Path | None, typer.Option(help="An .npz of the encoder's `features` for these `paths`.")
]
MovedEncoder = Annotated[
    str | None, typer.Option(help="The run's encoder, if it has moved or was never named.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
