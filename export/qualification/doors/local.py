"""The doors that need no server: Python, the command, a batch job, the portable graph and an engine."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from itertools import takewhile

import numpy as np

from export.qualification.doors.site import Site
from export.qualification.doors.trials import RefusalError, Reply, Trial
from gcbm_serve import api
from gcbm_serve.backends.onnx_runtime import run_graph
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.commands.main import main
from gcbm_serve.errors import first_line
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.records.state import decode_state


def python(backend: str, site: Site, trial: Trial) -> list[Reply]:
    model = site.predictor(backend)
    predictions = model.predict_batch(trial.images, trial.overrides, roi=trial.roi, trust=trial.trust)
    return [Reply.of(one, site.model) for one in predictions]


def flags(trial: Trial) -> list[str]:
    given = {"roi": trial.roi, "trust": trial.trust}
    sets = [f"--set={name}={value}" for name, value in trial.overrides.items()]
    return [f"--{name}={value}" for name, value in given.items() if value is not None] + sets


def command(site: Site, trial: Trial) -> list[Reply]:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as said:
        try:
            main(["predict", str(site.folder), *map(str, trial.images), "--json", *flags(trial)])
        except SystemExit as stop:
            if stop.code:
                raise RefusalError(said.getvalue()) from stop
    return [
        Reply.of(Prediction.model_validate_json(line), site.model) for line in out.getvalue().splitlines()
    ]


def batch_job(site: Site, trial: Trial) -> list[Reply]:
    """One table gives the images, their regions and their overrides."""
    folder, model = site.new_folder(), site.model
    table, out = folder / "images.csv", folder / "scores.jsonl"
    with table.open("w", newline="", encoding="utf-8") as file:
        cells = ({"roi": trial.roi} if trial.roi else {}) | trial.overrides
        csv.writer(file).writerows([["path", *cells], *([one, *cells.values()] for one in trial.images)])
    api.score(
        site.folder,
        table,
        out,
        image_column="path",
        overrides=table if trial.overrides else None,
        roi=("roi",) if trial.roi else (),
        box_format="xyxy",
        trust=trial.trust,
        keep_state=True,
    )
    rows = list(map(json.loads, out.read_bytes().splitlines()))
    # The concepts come just before the overrides. One whose name is taken has another.
    columns = list(takewhile(lambda name: name != "overrides", rows[0]))[-len(model.concepts) :]
    if fault := next((row["error"] for row in rows if row["error"]), None):
        raise RefusalError(fault)
    return [
        Reply(
            row["label"],
            row["confidence"],
            row["needs_review"],
            np.array([row[name] for name in columns], np.float32),
            decode_state(row["state"], model.model_id, model.state_size),
        )
        for row in rows
    ]


def portable(site: Site, trial: Trial) -> list[Reply]:
    session, tensors = site.portable_session, trial.tensors(site.model)
    try:
        return Reply.each_of(run_graph(session, tensors), site.model)
    except ValueError as error:  # How ONNX Runtime says that an input is missing.
        raise RefusalError(first_line(error)) from error


def engine(site: Site, trial: Trial) -> list[Reply]:
    """The overrides are weighed in the engine itself, and not by the head on the CPU."""
    run, model = site.predictor("tensorrt").run, site.model
    pixels = trial.pixels(model)
    outputs = run(pixels, parse_overrides(trial.overrides, model)[None], model.trust_for(trial.trust))
    return Reply.each_of(AnswerTensors(model)(outputs), model)
