"""The doors that need no server: Python, the command and a batch job."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout

from export.qualification.doors.site import Site
from export.qualification.doors.trials import Answer, RefusalError, Trial
from gcbm_serve import api
from gcbm_serve.commands.main import main
from gcbm_serve.model.prediction import Prediction
from gcbm_serve.model.state import decode_state


def python(backend: str, site: Site, trial: Trial) -> list[Answer]:
    model = site.predictor(backend)
    predictions = model.predict_batch(trial.images, trial.overrides, roi=trial.roi, trust=trial.trust)
    return [Answer.of(one, site.model) for one in predictions]


def flags(trial: Trial) -> list[str]:
    given = [("roi", trial.roi), ("trust", trial.trust)]
    given += [
        ("set", f"{name}={str(value).lower() if value is True else value}")
        for name, value in trial.overrides.items()
    ]
    return [f"--{name}={value}" for name, value in given if value is not None]


def command(site: Site, trial: Trial) -> list[Answer]:
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as said:
        try:
            main(["predict", str(site.folder), *map(str, trial.images), "--json", *flags(trial)])
        except SystemExit as stop:
            if stop.code:
                raise RefusalError(said.getvalue()) from stop
    return [
        Answer.of(Prediction.model_validate_json(line), site.model) for line in out.getvalue().splitlines()
    ]


def batch_job(site: Site, trial: Trial) -> list[Answer]:
    """One table gives the images, their regions and their overrides."""
    folder, model = site.new_folder(), site.model
    table, out = folder / "images.csv", folder / "scores.jsonl"
    with table.open("w", newline="", encoding="utf-8") as file:
        cells = ({"roi": trial.roi} if trial.roi else {}) | trial.overrides
        csv.writer(file).writerows([["path", *cells], *([one, *cells.values()] for one in trial.images)])
    given = {"overrides": table if trial.overrides else None, "roi": ("roi",) if trial.roi else ()}
    api.score(site.folder, table, out, image_column="path", trust=trial.trust, keep_state=True, **given)
    from gcbm_serve.batch.execution.rows import concept_columns  # It needs the batch extra.

    columns, rows = concept_columns(model, top_k=1), list(map(json.loads, out.read_bytes().splitlines()))
    if fault := next((row["error"] for row in rows if row["error"]), None):
        raise RefusalError(fault)
    return [
        Answer(
            row["label"],
            row["confidence"],
            row["needs_review"],
            [row[name] for name in columns],
            decode_state(row["state"], model.model_id, model.state_size),
        )
        for row in rows
    ]
