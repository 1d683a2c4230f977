"""What the last release's manual shows, which later code must keep working.

`python -m tests.manual.released` writes it down from the manual of this checkout. Run it at each release,
and empty `UPGRADES`.
"""

import inspect
import json
import re
from pathlib import Path

import gcbm_serve
from gcbm_serve.system.entry_points import ENTRY_POINTS
from service.intake import settings as service_settings
from tests.manual.markdown import PAGES, ROOT, Block, blocks, spans, steps
from tests.manual.spelling import flags_of, gcbm_command

FILE = Path(__file__).with_name("released.json")

UPGRADES = {}
"""Text of a released example that no longer works, and what CHANGELOG.md says to write in its place."""

_ROUTE = re.compile(r"((?:GET |POST )?/[\w./]*)")


def examples():
    """Each page's steps, as a user who has followed the changelog would type them."""
    pages = json.loads(FILE.read_text(encoding="utf-8"))["examples"]
    return {page: [Block(language, _upgraded(text)) for language, text in pages[page]] for page in pages}


def shown(kind):
    """The `names` or the `routes`."""
    return set(json.loads(FILE.read_text(encoding="utf-8"))[kind])


def is_in_changelog(name):
    """Whether one line since the release has each word of `name` as code."""
    since = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").split("\n## ")[1]
    lines = (" ".join(re.findall(r"`([^`]+)`", line)) for line in since.splitlines())
    words = [word for word in name.split() if word not in ("gcbm", "GET", "POST")]
    return any(
        all(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", line) for word in words) for line in lines
    )


def variables():
    of_the_service = map(service_settings.variable, service_settings.ServiceSettings.model_fields)
    return {*of_the_service, "GCBM_CACHE", "GCBM_DEVICE", "GCBM_TEST_DATA"}


def existing_names():
    """Today's commands, flags with and without their command, variables, and Python names and keywords."""
    found = variables() | set(gcbm_serve.Prediction.model_fields)
    for command in ENTRY_POINTS:
        flags = {flag for flag in flags_of(gcbm_command(command)) if flag.startswith("--")}
        found |= {f"gcbm {command}", *flags, *(f"gcbm {command} {flag}" for flag in flags)}
    for owner in (gcbm_serve, gcbm_serve.Predictor, gcbm_serve.Prediction):
        public = getattr(owner, "__all__", None) or [name for name in vars(owner) if name[0] != "_"]
        for name in public:
            found.add(name)
            if inspect.isroutine(member := getattr(owner, name)):
                found |= {f"{keyword}=" for keyword in inspect.signature(member).parameters}
    return found


def _upgraded(text):
    for old, new in UPGRADES.items():
        text = text.replace(old, new)
    return text


def _names_in(code):
    """Whatever might be a name of ours."""
    yield from re.findall(r"--[\w-]+|\w+=", code)
    yield from re.findall(r"\w+", code)
    if command := re.search(r"\bgcbm [\w-]+", code):
        yield command[0]
        yield from (f"{command[0]} {flag}" for flag in re.findall(r"--[\w-]+", code))


def freeze(pages, root):
    """The pages that are made from the code list every name, and promise none."""
    pages = [page for page in pages if not page.read_text(encoding="utf-8").startswith("<!-- Written by")]
    prose = [span for page in pages for span in spans(page)]
    code = [*prose, *(step.text for page in pages for step in steps(blocks(page)))]
    runnable = {
        page.relative_to(root).as_posix(): [step for step in steps(blocks(page)) if step.language != "text"]
        for page in pages
    }
    record = {
        "examples": {page: found for page, found in runnable.items() if found},
        "names": sorted({name for text in code for name in _names_in(text)} & existing_names()),
        "routes": sorted(set(filter(_ROUTE.fullmatch, prose))),
    }
    FILE.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    freeze(PAGES, ROOT)
