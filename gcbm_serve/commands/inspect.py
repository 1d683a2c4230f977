"""`gcbm inspect`"""

import json

from gcbm_serve.bundle.artifacts import BUNDLE, CARD_FILE, locate
from gcbm_serve.bundle.manifest import AnyIndex, Manifest
from gcbm_serve.commands.display import show_model
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.runtime import InspectOptions
from gcbm_serve.system.terminal import say


def inspect(options: InspectOptions, as_json: AsJson = False) -> None:
    """It checks the files, and lists the classes, concepts, strongest edges and metrics."""
    kind, folder = locate(options.model)
    index = kind.read_index(folder, AnyIndex)
    kind.verify(folder, index.files, required=())
    if as_json:
        print(json.dumps(index.model_dump(mode="json"), indent=1))
        return
    show_model(f"{kind.name.capitalize()} {options.model}", index)
    if kind is BUNDLE and (tuning := kind.read_index(folder, Manifest).tuning):
        plan = tuning.chosen
        say(f"Tuned: {plan}, at {1 / plan.cost:.1f} times the plain export's speed")
    if (folder / CARD_FILE).is_file():
        say(f"\nModel card: {folder / CARD_FILE}")
