"""The steps of the demo. It uses the product from outside, as a user would."""

import json
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import httpx

import gcbm_serve
from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.bundle.opening import open_bundle
from gcbm_serve.commands.display import show_metrics, show_prediction
from gcbm_serve.commands.picture import write_picture
from gcbm_serve.errors import MissingExtraError, OutputError
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.system.local_server import LocalServer, ServerError, local_server
from gcbm_serve.system.storage import atomic_file, cache_folder
from gcbm_serve.system.terminal import say
from training.demo.signs import SIGNS, draw_dataset, label_of
from training.runs.run import open_run

PER_CLASS = 60
_IMAGE_SIZE = 160
_SHADES = ".:+*#"
_MARKER = ".gcbm-demo"


def run_tour(out: Path | None, encoder: str) -> None:
    if find_spec("bentoml") is None:
        raise MissingExtraError.of("gcbm demo", "serve", "bentoml")
    folder = _claim(out or cache_folder("demo"))
    run, bundle = folder / "run", folder / "bundle"

    _step(f"1. Drawing {PER_CLASS * len(SIGNS)} road signs in {folder}")
    table = draw_dataset(folder, PER_CLASS)
    _step("2. Training a Graph CBM to find and read their shape, colour, border and symbol")
    trained = open_run(train_on_signs(table, run, encoder=encoder))
    show_metrics({name: trained.index.metrics[name] for name in ("class_accuracy", "concept_macro_f1")})
    _step("3. Exporting it to ONNX")
    gcbm_serve.export(run, bundle, force=True)

    _step("4. Starting the service, and looking for a test image that it gets wrong")
    with local_server(bundle) as server:
        image, first = _first_mistake(server, [folder / path for path in trained.splits()["test"]])
        truth = label_of(image)
        show_prediction(f"POST /predict, {image.name}", first)
        say(
            f"The sign is {truth!r}." if first.label != truth else "It found none, so here is its least sure."
        )
        _step("5. Asking where it read the concepts")
        _show_maps(server, image, folder / "where.png", open_bundle(bundle).manifest)
        _step("6. Correcting it, as a person who looked at the image would")
        overrides = _correct(server, first, truth)
    _step("The service has stopped. Next, try:")
    gcbm = Path(sys.argv[0]).with_name("gcbm") if Path(sys.argv[0]).stem == "gcbm" else "gcbm"
    corrections = [word for name, value in overrides.items() for word in ("--set", f"{name}={value}")]
    commands: dict[str, list[str | Path]] = {
        "Review and correct in a browser, at http://127.0.0.1:3000/ui": ["serve", bundle],
        "The same correction, without a server": ["predict", bundle, image, *corrections],
        "See how much corrections help": ["evaluate", run, "--out", folder / "report"],
        f"Your own images, in a table like {table}": ["train", "labels.csv", "--out", "runs/mine"],
    }
    for remark, command in commands.items():
        say(f"  # {remark}", "dim")
        say(f"  {shlex.join(map(str, [gcbm, *command]))}")


def train_on_signs(table: Path, run: Path, **settings: Any) -> Path:
    quickly: dict[str, Any] = {"image_size": _IMAGE_SIZE, "steps": 600, "calibration_folds": 0, "fit": "pad"}
    return gcbm_serve.train(table, run, model="graph-located", force=True, **quickly, **settings)


def _claim(folder: Path) -> Path:
    """The demo overwrites its own files, so it works only in a folder that is empty or its own."""
    if folder.exists() and not (folder / _MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise OutputError(f"{folder} holds other files. Choose a new or empty folder.")
    with atomic_file(folder / _MARKER) as staged:
        staged.touch()
    return folder


def _first_mistake(server: LocalServer, images: list[Path]) -> tuple[Path, Prediction]:
    predictions = {}
    for image in images:
        predictions[image] = _predict(server, image)
        if predictions[image].label != label_of(image):
            return image, predictions[image]
    return min(predictions.items(), key=lambda item: item[1].confidence)


def _show_maps(server: LocalServer, image: Path, picture: Path, model: Manifest) -> None:
    names = json.dumps([question.name for question in model.questions])
    located = _post(server, "/predict", files={"image": image.read_bytes()}, data={"locate": names})
    for place in located.locations:
        say(f"  {place.name}, most at x {place.x:.2f} and y {place.y:.2f}")
        most = max(map(max, place.map))
        for row in place.map:
            say("    " + "".join(2 * _SHADES[round((len(_SHADES) - 1) * weight / most)] for weight in row))
    write_picture(picture, image, located, model)
    say(f"The maps lie over the image in {picture}")


def _correct(server: LocalServer, prediction: Prediction, truth: str) -> dict[str, str | bool]:
    """Answer the model's own suggestions, one at a time, until it names the sign. It must in the end."""
    facts, state = SIGNS[truth]._asdict(), prediction.state
    overrides: dict[str, str | bool] = {}
    prediction = _intervene(server, state, overrides)
    while prediction.suggestions and (not overrides or prediction.label != truth):
        question = prediction.suggestions[0].name
        overrides[question] = facts[question]
        prediction = _intervene(server, state, overrides)
        show_prediction(
            f"POST /intervene, {json.dumps(overrides)}", prediction.model_copy(update={"suggestions": []})
        )
    if prediction.label != truth:
        raise ServerError(
            f"With its whole true description, the sign is {prediction.label!r}, not {truth!r}."
        )
    say(f"It is now right: {truth!r}.")
    return overrides


def _predict(server: LocalServer, image: Path) -> Prediction:
    return _post(server, "/predict", files={"image": image.read_bytes()})


def _intervene(server: LocalServer, state: str, overrides: dict[str, str | bool]) -> Prediction:
    return _post(
        server, "/intervene", json={"state": state, "overrides": overrides, "suggest": 1, "versus": True}
    )


def _post(server: LocalServer, route: str, **body: Any) -> Prediction:
    response = httpx.post(server.url + route, **body, timeout=60, trust_env=False)  # No proxy, for loopback.
    if not response.is_success:
        raise ServerError(f"{route} answered {response.status_code}: {response.text}")
    return Prediction.model_validate_json(response.content)


def _step(title: str) -> None:
    say(f"\n{title}", "bold")
