"""The doors of examples/node: the portable graph in Node.js, and in a browser."""

import json
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from export.qualification.doors.local import flags
from export.qualification.doors.trials import RefusalError, Reply


def in_node(example, site, trial):
    command = ["node", example / "classify.mjs", site.portable, site.folder / "manifest.json", *trial.images]
    result = subprocess.run([*command, "--state", *flags(trial)], capture_output=True, text=True, check=False)
    if result.returncode:
        raise RefusalError(result.stderr)
    return [_answer(json.loads(line)) for line in result.stdout.splitlines()]


def in_browser(page, site, trial):
    if not page.locator("[name=graph]").input_value():
        page.get_by_label("Portable graph").set_input_files(site.portable)
        page.get_by_label("manifest").set_input_files(site.folder / "manifest.json")
    given = [flag.partition("=")[::2] for flag in flags(trial)]
    for label, flag in (("Overrides", "--set"), ("Trust", "--trust"), ("Region", "--roi")):
        page.get_by_label(label).fill("\n".join(value for name, value in given if name == flag))
    page.get_by_label("Images").set_input_files(trial.images)
    page.get_by_label("Trust").press("Enter")
    text = page.wait_for_function("document.querySelector('pre').textContent").json_value()
    if text.startswith("Error"):
        raise RefusalError(text)
    return list(map(_answer, json.loads(text)))


@contextmanager
def hosted(folder):
    """Yield its URL."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _answer(fields):
    concepts, state = list(fields["concepts"].values()), np.float32(fields["state"])
    return Reply(fields["label"], fields["confidence"], fields["needs_review"], concepts, state)
