"""Giving a bundle whose encoder is not quite its run's the thresholds and the figures that are its own."""

from pathlib import Path
from typing import NamedTuple

from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.errors import DataError, ImageError
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.system.terminal import notice
from training.calibration.figures import unmeasured
from training.calibration.fit import Goals
from training.calibration.refit import recalibrated, tested
from training.runs.opened import OpenedModel
from training.runs.run import Run
from training.settings.data import holds_embeddings


class Measuring(NamedTuple):
    data: Path | None = None
    """In place of where the run says that its data is. So is `images`."""
    images: Path | None = None
    is_calibrated: bool = False
    """Whether its thresholds are its own already."""


def own_figures(folder: Path, manifest: Manifest, run: Run, how: Measuring) -> Manifest:
    """By running the bundle in `folder`. Without the run's labelled images, it is left with no figures."""
    manifest, data = unmeasured(manifest), how.data or (run.index.data and run.index.data.source)
    cause = "Its run doesn't say where its labelled images are."
    if data and not holds_embeddings(data):
        predictor = Predictor.load(folder, "cpu")
        where = data, how.images, None, dict[str, object]()
        opened = OpenedModel(
            "the bundle",
            manifest,
            run.index.settings,
            predictor.explainer.rule,
            run,
            run.ledger,
            predictor,
            *where,
        )
        notice("Measuring the bundle itself")
        try:
            if how.is_calibrated:
                return tested(manifest, opened, opened.read())
            return recalibrated(manifest, opened, Goals.of(manifest.calibration))[0]
        except (DataError, ImageError) as error:
            cause = str(error)
    thresholds = "" if how.is_calibrated else ", and its thresholds are the original's"
    notice(f"The bundle has no figures{thresholds}. {cause} gcbm calibrate BUNDLE DATA mends that.")
    return manifest
