"""Several commands read data as `gcbm train` does, whose messages name its flags. This makes them fit."""

import re
from collections.abc import Collection
from pkgutil import resolve_name

FLAG = re.compile(r"(?<![\w'\"/-])--[a-z]+(?:-[a-z]+)*")
COMMAND = re.compile(r"\bgcbm ([a-z-]+)[^.;\n]*")
"""An example of another command, with the rest of its sentence."""

_SETTING_FLAGS = "training.commands.learning:SETTING_FLAGS"


def for_command(own: Collection[str], message: str) -> str:
    """`message` for a command with the flags `own`. A setting that it has no flag for goes by its key."""
    keys: dict[str, None] = {}

    def respelled(found: re.Match[str]) -> str:
        key = found[0].removeprefix("--").replace("-", "_")
        if found[1] or found[0] in own or key not in resolve_name(_SETTING_FLAGS):
            return found[0]
        keys[key] = None
        return key

    message = re.sub(f"{COMMAND.pattern}|{FLAG.pattern}", respelled, message)
    if not keys:
        return message
    if "--config" not in own:
        return f"{message}\nThese are settings of training: {', '.join(keys)}."
    return f"{message}\nGive {' or '.join(keys)} in a --config file, under [data] if it describes the data."
