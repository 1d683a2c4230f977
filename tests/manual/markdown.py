"""The examples in the manual's pages."""

import re
import shlex
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


class Command(NamedTuple):
    line: str
    variables: dict[str, str]
    words: list[str]

    @classmethod
    def of(cls, line):
        words = shlex.split(line, comments=True)
        assigned = list(takewhile(re.compile(r"[A-Z_]+=").match, words))
        return cls(line, dict(word.split("=", 1) for word in assigned), words[len(assigned) :])


def blocks(page):
    found = _BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Block(language, re.sub(f"(?m)^{indent}", "", text)) for indent, language, text in found]


def commands(block):
    """In a `console` block, the lines without a prompt are output."""
    lines = block.text.replace("\\\n", " ").splitlines()
    if block.language == "console":
        lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
    parts = (part for line in lines for part in line.split(" && "))
    return [command for command in map(Command.of, parts) if command.words]


def steps(blocks):
    """Each command as a block of its own, without its comment or its output."""
    found = []
    for block in blocks:
        if block.language in ("sh", "console"):
            lines = (re.sub(r"\s+# .*", "", command.line) for command in commands(block))
            found += [Block("sh", re.sub(r"\s\s+", " ", line)) for line in lines]
        else:
            found.append(block)
    return found


def spans(page):
    """The code in a page's prose and tables."""
    prose = _BLOCK.sub("", page.read_text(encoding="utf-8"))
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]
