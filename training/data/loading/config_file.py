"""The config file that `--check` ends with: what was given and what was found, to edit and pass back."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import tomli_w
from pydantic_core import to_jsonable_python

from training.data.records.findings import Findings

_ADVICE = """
# Remove a # to use a line.
# classes = ["cat", "dog=poodle,beagle"]  # Keeps only these, and merges and names them.
# unknown = ["not seen"]  # Words that mean not labelled.
# group_by = "patient"  # Rows that stay in one split.
"""


def config_file(chosen: Mapping[str, Any], findings: Findings) -> str:
    """`chosen` are the settings that are not defaults. Passed back, the file settles every guess in it."""
    given = _plain(chosen)
    data = findings.settled | given.pop("data", {})
    lines = ["Save this as a file, edit it, and give it to gcbm train with --config."]
    lines += [f"Please check: {doubt}" for doubt in findings.doubts]
    text = "".join(_comments(lines)) + tomli_w.dumps(given) + "\n" + tomli_w.dumps({"data": data})
    if not findings.settled:
        return text
    return text + "".join(line for line in _ADVICE.splitlines(True) if line[2:].partition(" ")[0] not in data)


def as_toml(chosen: Mapping[str, Any]) -> str:
    return tomli_w.dumps(_plain(chosen))


def _plain(chosen: Mapping[str, Any]) -> dict[str, Any]:
    return _set(
        to_jsonable_python({**chosen, **({"encoder": "none"} if chosen.get("encoder", "") is None else {})})
    )


def _set(settings: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no None."""
    return {k: _set(v) if isinstance(v, Mapping) else v for k, v in settings.items() if v is not None}


def _comments(paragraphs: list[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        plain = "".join(letter if letter.isprintable() else " " for letter in paragraph)
        yield from (f"# {line}\n" for line in textwrap.wrap(plain, 100, break_on_hyphens=False))
