"""`gcbm label`"""

import hashlib
from pathlib import Path
from typing import Annotated, Any

import typer
from filelock import FileLock, Timeout

from gcbm_serve.errors import OutputError, SettingsError
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import cache_folder
from gcbm_serve.system.terminal import notice
from training.commands import Embeddings, Images


def label(
    data: Annotated[Path, typer.Argument(help="Class folders, a table, or a known dataset's root.")],
    concepts: Annotated[Path, typer.Option(help="The concepts in words.")],
    out: Annotated[Path, typer.Option(help="The training table to write, or to go on with.")] = Path(
        "labels.csv"
    ),
    check: Annotated[
        bool,
        typer.Option("--check", help="Label random test images, so that the report can check each concept."),
    ] = False,
    encoder: Annotated[str | None, typer.Option(help="A SigLIP or CLIP.")] = None,
    images: Images = None,
    embeddings: Embeddings = None,
    config: Annotated[str | None, typer.Option(help="The settings that you will train with.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the splits, which the table keeps.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. 0 takes any free one.")] = 3002,
    browser: Annotated[bool, typer.Option(help="Open the page, if this is a terminal on a desktop.")] = True,
) -> None:
    """Say which images show a concept, a grid at a time, where an answer would teach most.

    Each grid is saved as you go on, and the same command goes on where you stopped.
    """
    from gcbm_serve.tables.lists import read_phrases
    from training.labelling.session import LabellingSession
    from training.pipeline.train import plan

    flags: dict[str, Any] = {"encoder": encoder, "images": images, "embeddings": embeddings, "seed": seed}
    training = plan(data, config, {"model": "pcbm", "concepts": concepts, **flags})
    if training.settings.data.roi or data.suffix == ".npz":
        raise SettingsError("gcbm label shows whole images, so it takes neither a roi nor embeddings alone.")

    def prepare() -> LabellingSession:
        inputs = training.inputs()
        if inputs.encoder is None or inputs.space is None:
            raise SettingsError("Name the encoder that made the embeddings, with --encoder.")
        return LabellingSession(
            inputs.dataset, inputs.space, inputs.encoder.preprocessing, read_phrases(concepts), out, check
        )

    lock = cache_folder("locks") / hashlib.sha256(bytes(out.resolve())).hexdigest()
    try:
        with FileLock(lock, timeout=0):
            call("label", prepare, port, browser)
    except Timeout as error:
        raise OutputError(f"Another gcbm label is writing {out}. Use its page, or stop it.") from error
    notice(f"Next: gcbm train {out} --concepts {concepts} --out RUN")
