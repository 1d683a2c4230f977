"""`gcbm inspect`"""

import json
from typing import Annotated

import typer

from gcbm_serve.bundle.artifacts import BUNDLE, CARD_FILE, locate
from gcbm_serve.bundle.manifest import AnyIndex, Manifest
from gcbm_serve.commands.display import show_model
from gcbm_serve.system.terminal import say


def inspect(
    model: Annotated[str, typer.Argument(help="A run's or bundle's folder, or a packaged model's name.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Check a run or bundle's files, and list its classes, concepts, strongest edges and metrics."""
    kind, folder = locate(model)
    index = kind.read_index(folder, AnyIndex)
    kind.verify(folder, index.files, required=())
    if as_json:
        print(json.dumps(index.model_dump(mode="json"), indent=1))
        return
    show_model(f"{kind.name.capitalize()} {model}", index)
    if kind is BUNDLE and (tuning := kind.read_index(folder, Manifest).tuning):
        plan = tuning.chosen
        say(f"Tuned: {plan}, at {1 / plan.cost:.1f} times the plain export's speed")
    if (folder / CARD_FILE).is_file():
        say(f"\nModel card: {folder / CARD_FILE}")
