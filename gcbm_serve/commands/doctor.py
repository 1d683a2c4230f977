"""`gcbm doctor`"""

import json
import platform

from rich.text import Text

from gcbm_serve import __version__
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.diagnosis import examine_bundle, examine_machine
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.runtime import DoctorOptions
from gcbm_serve.system.terminal import say

_STYLES = {"ok": "green", "absent": "dim", "broken": "bold red"}


def doctor(options: DoctorOptions, as_json: AsJson = False) -> bool:
    """If anything is broken, the exit code is 1."""
    opened = None if options.bundle is None else open_bundle(options.bundle)
    findings = [*examine_machine(), *(examine_bundle(opened) if opened else ())]
    if as_json:
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        say(f"gcbm-serve {__version__}, Python {platform.python_version()}, {platform.platform()}")
        for subject, status, detail in findings:  # Not a table: a command that is wrapped can't be pasted.
            say(Text.assemble((f"{status:<7}", _STYLES[status]), f"{subject:<22}{detail}"))
    return all(finding.status != "broken" for finding in findings)
