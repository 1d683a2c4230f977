"""A reader who types in a page's examples, from the top, in a folder that has the files they speak of."""

import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from itertools import takewhile
from pathlib import Path

import httpx
import pytest
import tomli

from gcbm_serve.system.local_server import serving
from tests.manual.markdown import commands
from tests.manual.spelling import CHECKS, gcbm_command
from tests.reviewing import reviewing
from training.settings.run import Settings

_SERVICE = re.compile(r"(localhost|127\.0\.0\.1):3000")
_OUT_OF_REACH = re.compile(
    r"\w://(?!localhost:3000|127\.0\.0\.1:)|--ray|ray=|build-engine|qualify|--backend (?!cpu)"
    r"|gcbm store|build-bento|:latest"
)
"""What needs another host, a cluster, a GPU or BentoML's home. It is checked, and not run."""

_SHELL_PROGRAMS = ("cat", "curl", "jq", "printf")
_OTHERS_PROGRAMS = (".", "cd", "docker", "git", "node", "npm", "ray")
_STRICT_SHELL = 'set -o pipefail; curl() { command curl --fail-with-body --noproxy "*" "$@"; }; '


class Reader:
    def __init__(self, gcbm, cheaply, resources):
        """`cheaply` gives the flags to add to a command. `resources` stops the servers."""
        self._gcbm, self._cheaply, self._resources = gcbm, cheaply, resources
        self._server = None
        self.names = {}
        """What the Python examples have defined."""

    def follow(self, block):
        match block.language:
            case "sh" | "console":
                for command in commands(block):
                    self._type(command)
            case "python" if _OUT_OF_REACH.search(block.text):
                pytest.fail(
                    f"Give a cluster or a remote store as a command, which can be checked:\n{block.text}"
                )
            case "python":
                exec(self._to_our_server(block.text), self.names)
            case "toml":
                Settings.model_validate(tomli.loads(block.text))
                if named := re.match(r"# (\S+\.toml)\n", block.text):
                    Path(named[1]).write_text(block.text)
            case "json":
                json.loads(block.text)
            case "csv":
                assert len(set(map(len, csv.reader(io.StringIO(block.text))))) == 1, block.text
            case "sql":
                with closing(sqlite3.connect("file:feedback.sqlite?mode=ro", uri=True)) as store:
                    store.execute(block.text)
            case "" | "text":  # A diagram, or a program's output.
                assert not re.search(r"(?m)^(\$|gcbm|import|from) ", block.text), (
                    f"No language:\n{block.text}"
                )
            case other:
                pytest.fail(f"Nothing checks an example in {other}.")

    def follow_both(self, ours, theirs):
        """Two lists of steps. Those that both begin with are taken once, up to the first server."""
        if ours[: len(theirs)] != theirs:
            shared = [step for step, _ in takewhile(_is_shared, zip(ours, theirs, strict=False))]
            self._follow_all(shared)
            with pytest.MonkeyPatch.context() as patch, ExitStack() as resources:
                patch.chdir(shutil.copytree(Path.cwd(), Path.cwd().with_name("theirs")))
                other = Reader(self._gcbm, self._cheaply, resources)
                other.names.update(self.names)
                other._follow_all(theirs[len(shared) :])
            ours = ours[len(shared) :]
        self._follow_all(ours)

    def _follow_all(self, steps):
        for step in steps:
            self.follow(step)

    def _type(self, command):
        program, *words = command.words
        file = None
        if program == "gcbm" and words[-2:-1] == [">"]:
            *words, _, file = words
        if program in CHECKS:
            CHECKS[program](words)
        else:
            assert program in _SHELL_PROGRAMS + _OTHERS_PROGRAMS, f"Nothing checks: {command.line}"
        if _OUT_OF_REACH.search(" ".join(command.words)):
            if program == "gcbm":
                gcbm_command(words[0]).make_context(words[0], words[1:])
        elif program == "gcbm":
            self._run_gcbm(words, command.variables, file)
        elif program in _SHELL_PROGRAMS:
            assert "curl" not in command.words or _SERVICE.search(command.line), command.line
            if not all(map(shutil.which, {"curl", "jq"}.intersection(command.words))):
                pytest.skip("It needs curl and jq.")
            subprocess.run(["bash", "-c", _STRICT_SHELL + self._to_our_server(command.line)], check=True)

    def _run_gcbm(self, words, variables, file):
        if words[0] == "serve":
            command = [sys.executable, "-m", "gcbm_serve", *words]
            self._server = self._resources.enter_context(serving(command, env=variables))
        elif words[0] == "review":
            _review_one_row(words[1:])
        else:
            with pytest.MonkeyPatch.context() as patch:
                for name, value in variables.items():
                    patch.setenv(name, value)
                output = self._gcbm(*words, *self._cheaply(words))
            if file:
                Path(file).write_text(output.out, encoding="utf-8")

    def _to_our_server(self, text):
        return _SERVICE.sub(lambda _: f"127.0.0.1:{self._server.port}", text)


def _is_shared(pair):
    """A server stays in the folder where it began, so it can't serve a copy of that."""
    ours, theirs = pair
    return ours == theirs and "gcbm serve" not in ours.text


def _review_one_row(words):
    with reviewing(*words) as (process, url):
        with httpx.Client(base_url=url.removesuffix("/ui"), timeout=120, trust_env=False) as client:
            key = client.get("/model").json()["job"]["key"]
            first, (row, *_) = (
                client.get(f"/{key}/rows/0/prediction").json(),
                client.get(f"/{key}/pages/0").json()["rows"],
            )
            answers = {"(class)": "Basophil", "nucleus_shape": "irregular"}
            said = {"annotations": [{"topic": topic, "value": value} for topic, value in answers.items()]}
            about = {"path": row["path"], "image_sha256": first["image_sha256"], "state": first["state"]}
            client.post("/annotations", json=said | about).raise_for_status()
        process.terminate()
        assert process.wait() == 0
