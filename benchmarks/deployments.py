"""`python -m benchmarks.deployments BUNDLE PHOTOS`: `tritonclient` and Node.js against `Predictor`.

It takes 50 photos that are not square. Run `npm install` in examples/node first. The exit code is 1 if a
class differs, or a concept's probability by more than 0.02.
"""

import json
import subprocess
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tritonclient.http as triton
import typer

import gcbm_serve
from benchmarks.checks import Check, conclude
from export.checks.images import shuffled_files
from gcbm_serve import Predictor
from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.images.decoding import decode_image
from gcbm_serve.images.formats import is_image_name
from gcbm_serve.records.contract import IMAGE, WHOLE_MODEL
from gcbm_serve.system.local_server import local_server

_PHOTOS = 50
_EXAMPLE = Path(__file__).resolve().parent.parent / "examples/node/classify.mjs"

Answers = list[tuple[str, Any]]
"""Each photo's class and concept probabilities."""


def _by_tritonclient(bundle: Path, photos: list[Path]) -> Answers:
    answers = []
    with (
        local_server(bundle) as server,
        closing(triton.InferenceServerClient(f"127.0.0.1:{server.port}")) as client,
    ):
        for photo in photos:
            image = triton.InferInput(IMAGE, [1], "BYTES")
            image.set_data_from_numpy(np.array([photo.read_bytes()], object))
            result = client.infer(WHOLE_MODEL, [image])
            answers.append((result.as_numpy("label")[0].decode(), result.as_numpy("concept_probs")[0]))
    return answers


def _by_node(bundle: Path, photos: list[Path]) -> Answers:
    with TemporaryDirectory() as scratch:
        graph = gcbm_serve.export(bundle, portable=Path(scratch, "portable.onnx"))
        lines = subprocess.check_output(["node", _EXAMPLE, graph, bundle / BUNDLE.index_file, *photos])
    concepts = open_bundle(bundle).manifest.concepts
    return [
        (one["label"], [one["concepts"][k] for k in concepts]) for one in map(json.loads, lines.splitlines())
    ]


def main(bundle: str, photos: Path) -> None:
    files = (file for file in shuffled_files(photos) if is_image_name(file.name))
    chosen = list(islice((file for file in files if len(set(decode_image(file).size)) == 2), _PHOTOS))
    if len(chosen) < _PHOTOS:
        raise typer.BadParameter(f"{photos} holds only {len(chosen)} photos that are not square.")
    folder, checks = open_bundle(bundle).folder, []
    expected = Predictor.load(folder, "cpu").predict_batch(chosen)
    for name, ask in (("tritonclient", _by_tritonclient), ("Node.js", _by_node)):
        labels, concepts = zip(*ask(folder, chosen), strict=True)
        same = sum(label == one.label for label, one in zip(labels, expected, strict=True))
        off = np.abs(np.subtract(concepts, [[c.probability for c in one.concepts] for one in expected])).max()
        checks += [
            Check(f"{name}: same class", same, "=", len(chosen)),
            Check(f"{name}: concepts", off, "<=", 0.02),
        ]
    conclude(checks)


if __name__ == "__main__":
    typer.run(main)
