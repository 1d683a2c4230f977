"""`uv pip install`, from the indexes and within the constraints that pip is set to use.

uv resolves and unpacks several times faster than pip, but reads none of its settings. Without them it would
pass by a company's mirror, or a folder of wheels. This needs only pip and uv, as it runs before the rest.
"""

import ast
import subprocess
import sys

_SHARED = ("index-url", "extra-index-url", "find-links", "constraint")


def flags_of_pip() -> list[str]:
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    settings = dict(line.split("=", 1) for line in listing.splitlines())
    flags = ["--index-strategy=unsafe-best-match"]  # As pip does: the best version on any of the indexes.
    for name in _SHARED:
        keys = (f"{section}.{name}" for section in (":env:", "install", "global"))
        value = next((ast.literal_eval(settings[key]) for key in keys if key in settings), "")
        flags += [f"--{name}={each}" for each in value.split()]
    return flags


if __name__ == "__main__":
    uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    sys.exit(subprocess.call([*uv, *flags_of_pip(), *sys.argv[1:]]))
