"""`gcbm doctor`"""

import json
import platform
from typing import Annotated

import typer
from rich.text import Text

from gcbm_serve import __version__
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.diagnosis import examine_bundle, examine_machine
from gcbm_serve.system.terminal import say

_STYLES = {"ok": "green", "absent": "dim", "broken": "bold red"}


def doctor(
    bundle: Annotated[str | None, typer.Argument(help="A bundle to try on every backend.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Say what is installed, what works and how to mend the rest. If anything is broken, exit with 1."""
    opened = None if bundle is None else open_bundle(bundle)
    findings = [*examine_machine(), *(examine_bundle(opened) if opened else ())]
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        say(f"gcbm-serve {__version__}, Python {platform.python_version()}, {platform.platform()}")
        for subject, status, detail in findings:  # Not a table: a command that is wrapped can't be pasted.
            say(Text.assemble((f"{status:<7}", _STYLES[status]), f"{subject:<22}{detail}"))
    if any(finding.status == "broken" for finding in findings):
        raise typer.Exit(1)
