"""Write the tiny runs and bundle that guard a new format: `python scripts/freeze_format.py tests/formats/N`.

Run it once for each format. What a release has frozen is never written again.
"""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import typer

import gcbm_serve
from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.records.overrides import Overrides
from training.demo.signs import draw_dataset
from training.runs.run import open_run
from training.settings.families import FAMILIES

ENCODER = Path(__file__).resolve().parent.parent / "tests/formats/1/encoder"
OVERRIDES: Overrides = {"shape": "triangle", "colour::red": 0.25, "red_border": True}
_GRADE = "colour=blue,red,yellow,white"
_RULES = (
    "concept,rule,class\nred_border,rules out,stop\nshape::circle,favours,no entry\nsymbol::none,ignored,\n"
)
_SMALL = {"hidden_size": 8, "embedding_size": 4, "projection_size": 3, "least_similarity": -1}


def main(folder: Path, edited: bool = False) -> None:
    """An `edited` model has rules, a new class, a grade and similar cases."""
    folder = folder.resolve()
    (folder / "run").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        table = draw_dataset(scratch, per_class=30)
        shutil.copy(scratch / "images/0001.jpg", folder / "sign.jpg")
        options: dict[str, Any] = {
            "encoder": f"hf:{ENCODER}",
            "layer": {"hidden_size": 32},
            "feature_noise": 0.2,
        }
        if edited:
            run = gcbm_serve.train(table, scratch / "run", steps=600, ordered_columns=_GRADE, **options)
            (scratch / "rules.csv").write_text(_RULES)
            (scratch / "new.csv").write_text("class,shape,colour\nnotice,square,yellow\n")
            gcbm_serve.edit(run, folder / "run", rules=scratch / "rules.csv", add_class=scratch / "new.csv")
        else:
            gcbm_serve.train(table, folder / "run", steps=600, **options)
        bundle = gcbm_serve.export(folder / "run", folder / "bundle", similar=edited)
        header, *rows = table.read_text().splitlines()
        answers = scratch / "answers.csv"
        answers.write_text("\n".join([f"{header},reviewer", *(f"{row},simulated" for row in rows[:50])]))
        gcbm_serve.calibrate(bundle, answers=answers)
        gcbm_serve.calibrate(folder / "run", answers=answers)
        _disown(folder / "run", scratch)
        predictor = gcbm_serve.Predictor.load(bundle)
        found = [predictor.predict(folder / "sign.jpg", overrides) for overrides in (None, OVERRIDES)]
        expected = {"overrides": OVERRIDES, "predictions": [one.model_dump() for one in found]}
        (folder / "expected.json").write_text(json.dumps(expected, indent=1))
        if not edited:
            _freeze_families(folder / "families", scratch)


def _freeze_families(folder: Path, scratch: Path) -> None:
    """A run of each concept layer with its graph, and what it answers for fixed features."""
    rng, table = np.random.default_rng(0), draw_dataset(scratch, per_class=4)
    np.savez(scratch / "words.npz", names=np.array(list("abcd")), embeddings=rng.normal(size=(4, 32)))
    for family in FAMILIES:
        words = scratch / "words.npz" if FAMILIES[family].needs_words else None
        options: dict[str, Any] = {"model": f"graph-{family}", "concepts": words, "layer": _SMALL, "grid": 2}
        options["clip_encoder"] = f"hf:{ENCODER}" if FAMILIES[family].imitates else None
        run = open_run(
            gcbm_serve.train(table, folder / family, encoder=f"hf:{ENCODER}", epochs=20, **options)
        )
        features = torch.randn(2, *run.index.feature_shape)
        class_logits, _ = run.model(run.model.state(features))
        np.savez(run.folder / "expected.npz", features=features, class_logits=class_logits)
        _disown(run.folder, scratch)


def _disown(run: Path, scratch: Path) -> None:
    """Replace this machine's paths with ones that lead nowhere."""
    index = run / RUN.index_file
    text = (
        index.read_text()
        .replace(os.fspath(scratch), "/gone/signs")
        .replace(os.fspath(ENCODER), "/gone/encoder")
    )
    index.write_text(text)


if __name__ == "__main__":
    typer.run(main)
