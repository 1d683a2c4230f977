"""The doors at which a user's own program feeds a graph: the portable one, and an engine."""

import numpy as np

from export.qualification.doors.site import Site
from export.qualification.doors.trials import Answer, RefusalError, Trial
from gcbm_serve.backends.onnx_runtime import run_graph
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.errors import first_line
from gcbm_serve.images.regions import Region
from gcbm_serve.records.overrides import parse_overrides


def portable(site: Site, trial: Trial) -> list[Answer]:
    session, tensors = site.portable_session, trial.tensors(site.model)
    try:
        return Answer.each_of(run_graph(session, tensors), site.model)
    except ValueError as error:  # How ONNX Runtime says that an input is missing.
        raise RefusalError(first_line(error)) from error


def engine(site: Site, trial: Trial) -> list[Answer]:
    """The overrides are weighed in the engine itself, and not by the head on the CPU."""
    run, model = site.predictor("tensorrt").run, site.model
    pixels = np.stack([model.preprocessing.framed(Region(image, trial.roi))[0] for image in trial.images])
    outputs = run(pixels, parse_overrides(trial.overrides, model)[None], model.trust_for(trial.trust))
    return Answer.each_of(AnswerTensors(model)(outputs), model)
