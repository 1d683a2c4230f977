"""Every kind of model, trained afresh, and its bundle in each precision."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import torch
import transformers as hf
from torchvision.transforms import v2

import gcbm_serve
from export.checks.fidelity import LIMITS, Tolerances
from export.qualification.doors.trials import trials_of
from export.tuning import search, students, tune
from gcbm_serve import Predictor
from gcbm_serve.records.calibration import LOW_CONFIDENCE
from tests.training.encoders.test_processors import saved
from tests.tuning import tune_to, tune_to_cascade
from training.settings.families import FAMILIES

VARIANTS = ["fp32", *LIMITS]
_QUICKLY = {"epochs": 10, "calibration_folds": 2, "layer": {"hidden_size": 64}}


class Workshop:
    """Each kind is a method that takes a variant and a folder, in which it leaves `bundle`."""

    def __init__(self, made_once, exported, signs, encoder, images):
        self._images = images
        self._once, self._exported, self._signs, self._encoder = made_once, exported, signs, encoder

    def bundle(self, kind, variant):
        def make(folder):
            KINDS[kind](self, variant, folder)
            _halve_the_marks(folder / "bundle", self._images)

        return self._once(f"doors-{kind}-{variant}", make) / "bundle"

    def family(self, model, variant, folder):
        if variant == "fp32":
            shutil.copytree(self._exported(model), folder / "bundle")
        else:
            _export(self._exported(model).with_name("run"), variant, folder)

    def fine_tuned(self, variant, folder):
        _export(
            self._run("fine-tuned", lambda _: self._signs, fine_tune=True, epochs=6, mirror_view=True),
            variant,
            folder,
        )

    def on_regions(self, variant, folder):
        _export(self._run("regions", self._with_boxes, roi=["box"], box_format="xyxy"), variant, folder)

    def with_target(self, variant, folder):
        self.family("graph-cbm", variant, folder)
        gcbm_serve.calibrate(folder / "bundle", self._signs, sensitivity={"stop": 0.9})

    def edited(self, variant, folder):
        self.family("graph-cbm", variant, folder / "before")
        (rules := folder / "rules.csv").write_text(
            "concept,rule,class\nred_border,rules out,stop\nshape::triangle,required,crossroads\n"
            "colour::blue,favours,one way\nsymbol::none,ignored,\n"
        )
        (added := folder / "new.csv").write_text(
            f"class,shape,colour,path\nnotice,square,yellow,{self._images[1]}\n"
        )
        gcbm_serve.edit(
            folder / "before/bundle", folder / "bundle", data=self._signs, rules=rules, add_class=added
        )

    def with_facts(self, variant, folder):
        """Of cases and with a grade, on a user's own encoder."""
        torch.manual_seed(0)
        network = torch.nn.Sequential(
            torch.nn.Conv2d(3, 32, 5, 4), torch.nn.ReLU(), torch.nn.Conv2d(32, 32, 3)
        )
        transform = v2.Compose([v2.Resize((32, 32)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
        columns = {
            "fact_columns": "age",
            "ordered_columns": "colour=blue,red,yellow,white",
            "case_column": "case",
        }
        _export(
            self._run("facts", self._with_ages, encoder=network, preprocessing=transform, **columns),
            variant,
            folder,
        )

    def cascade(self, variant, folder):
        self._tuned("cascade", variant, folder, tune_to_cascade)

    def student(self, variant, folder):
        torch.manual_seed(0)
        config = hf.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[1], layer_type="basic")
        saved(folder / "small", hf.ResNetModel(config), hf.ConvNextImageProcessor(size={"shortest_edge": 32}))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tune, "EXPLORERS", [students.try_small_student])
            patch.setattr(students, "_SIZE", 16)
            patch.setattr(students, "_LEAST_START", 0)
            patch.setattr("training.fitting.distillation._LEAST_STEPS", 100)
            patch.setattr(search, "LEAST_NOVEL_KEPT", 0)
            options = {"student": f"hf:{folder / 'small'}", "max_drop": 100}
            self._tuned(
                "student", variant, folder, partial(tune_to, lambda plan: plan.main.student, **options)
            )

    def _tuned(self, kind, variant, folder, tune_it):
        """Tuning itself chooses fp32 or int8."""
        if variant in ("fp32", "int8"):
            tune_it(self._exported("graph-cbm").with_name("run"), folder / "bundle", variant)
        else:
            gcbm_serve.export(self.bundle(kind, "fp32"), folder / "bundle", precision=variant)

    def _run(self, name, table_in, **options):
        def train(folder):
            gcbm_serve.train(
                table_in(folder), folder / "run", **(_QUICKLY | {"encoder": self._encoder} | options)
            )

        return self._once(f"doors-{name}", train) / "run"

    def _with_ages(self, folder):
        table = shutil.copytree(self._signs.parent, folder / "data") / self._signs.name
        header, *rows = table.read_text().splitlines()
        aged = [
            f"{row},{20 + at % 10 * 5 + at // 10 % 7},{at if at >= 20 else at % 10}"
            for at, row in enumerate(rows)
        ]
        table.write_text("\n".join([f"{header},age,case", *aged]))
        return table

    def _with_boxes(self, folder):
        table = shutil.copytree(self._signs.parent, folder / "data") / self._signs.name
        header, *rows = table.read_text().splitlines()
        boxes = [f'{row},"{12 + at % 7},{14 + at % 5},{96 + at % 9},104"' for at, row in enumerate(rows)]
        table.write_text("\n".join([f"{header},box", *boxes]))
        return table


def _family(model):
    return lambda workshop, variant, folder: workshop.family(model, variant, folder)


KINDS = {
    "cbm": _family("cbm"),
    **{f"graph-{name}": _family(f"graph-{name}") for name in FAMILIES},
    "fine-tuned": Workshop.fine_tuned,
    "regions": Workshop.on_regions,
    "target": Workshop.with_target,
    "edited": Workshop.edited,
    "facts": Workshop.with_facts,
    "cascade": Workshop.cascade,
    "student": Workshop.student,
}
REFUSED = {(kind, "fp16"): "tuned bundle is fp32 or int8" for kind in ("cascade", "student")}
"""The pairs that can't be, with the reason that export must give."""


def _export(run, variant, folder):
    """A barely trained model may stray far from fp32 in int8. Here it is the doors that must agree."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("export.bundle.writing.LIMITS", dict.fromkeys(LIMITS, Tolerances(0, np.inf, np.inf)))
        gcbm_serve.export(run, folder / "bundle", precision=variant, check_images=16)


def _halve_the_marks(bundle, images):
    """Such models reach no target, and would mark every answer. A door that did so would then pass."""
    model, file = Predictor.load(bundle, "cpu"), bundle / "manifest.json"
    answers = model.predict_batch(images, roi=trials_of(model.manifest, images)[0].roi)
    familiar = [
        one.confidence for one in answers if one.review_reason in (None, LOW_CONFIDENCE) and not one.by_rule
    ]
    manifest = json.loads(file.read_text())
    manifest["triage"]["threshold"] |= {"confidence": np.mean(familiar), "bands": []}
    file.write_text(json.dumps(manifest))
