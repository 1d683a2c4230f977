"""Whether a door answers as `Predictor` does on the CPU."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from export.checks import GateError
from export.checks.fidelity import LIMITS
from export.qualification.doors.local import python
from export.qualification.doors.site import Site
from export.qualification.doors.trials import Door, RefusalError, Reply, Trial, trials_of
from gcbm_serve.backends import open_stage
from gcbm_serve.errors import ImageError, SettingsError
from gcbm_serve.records.contract import ROI, Floats
from gcbm_serve.records.overrides import parse_overrides
from gcbm_serve.records.state import encode_state

_TOLERANCE = 2e-3


def check_door(door: Door, site: Site, images: Sequence[Path]) -> None:
    """Raise `GateError` unless it gives the same answers, and the same refusal for want of a region."""
    trials = trials_of(site.model, images)
    for trial in trials:
        found, expected = door(site, trial), python("cpu", site, trial)
        if fault := _drift(site, trial, found, expected) or _misjudged(site, trial, found):
            raise GateError(f"With the overrides {trial.overrides} and the trust {trial.trust}, {fault}.")
    if site.model.preprocessing.needs_roi:
        try:
            door(site, trials[0]._replace(roi=None))
        except (RefusalError, ImageError, SettingsError) as error:
            if ROI not in str(error):
                raise
        else:
            raise GateError("It answers without a region, though the model was trained on regions.")


def _drift(site: Site, trial: Trial, found: list[Reply], expected: list[Reply]) -> str | None:
    """Two runtimes round fp16 and int8 differently, and each may lie as far from fp32 as export allows."""
    moves = np.abs([a.concept_probs - b.concept_probs for a, b in zip(found, expected, strict=True)])
    cascade = site.model.cascade
    precisions = {site.model.precision, cascade and cascade.first.precision}
    limits = [2 * limit.concept_drift for precision, limit in LIMITS.items() if precision in precisions]
    if cascade and limits:  # That rounding may send an image to the other stage.
        by_stage = np.abs(_of_each_stage(site, trial) - [one.concept_probs for one in found])
        moves = by_stage.mean(2).min(0)
    off, limit = (moves.mean(), max(limits)) if limits else (moves.max(), _TOLERANCE)
    return None if off <= limit else f"its concepts are off by {off:.2g}, where {limit:g} is allowed"


def _of_each_stage(site: Site, trial: Trial) -> Floats:
    """`[stages, B, K]`: the concepts' probabilities on the CPU."""
    model, pixels = site.model, trial.pixels(site.model)
    asked = parse_overrides(trial.overrides, model)[None], model.trust_for(trial.trust)
    states = (open_stage("cpu", stage).run(pixels).state for stage in site.bundle.stages())
    return np.stack([site.predictor("cpu").explainer.rule(state, *asked).concept_probs for state in states])


def _misjudged(site: Site, trial: Trial, found: list[Reply]) -> str | None:
    """That rounding is the encoder's alone. From the door's own state on, all must be the same."""
    intervene = site.predictor("cpu").intervene
    for image, ours in zip(trial.images, found, strict=True):
        token = encode_state(ours.state, site.model.model_id)
        theirs = Reply.of(intervene(token, trial.overrides, trust=trial.trust), site.model)
        for name in ("label", "needs_review"):
            if getattr(ours, name) != getattr(theirs, name):
                return f"its {name} for {image.name} is {getattr(ours, name)}, not {getattr(theirs, name)}"
        moves = np.append(ours.concept_probs - theirs.concept_probs, ours.confidence - theirs.confidence)
        if not (off := np.abs(moves).max()) <= _TOLERANCE:
            return f"a probability for {image.name} is off by {off:.2g}, where {_TOLERANCE:g} is allowed"
    return None
