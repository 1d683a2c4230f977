"""What a user asks of a model: reading it, changing it without data, and passing it on to a successor."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gcbm_serve.bundle.artifacts import Kind
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import ArtifactError, OutputError, SettingsError, did_you_mean, quoted
from gcbm_serve.options.fields import Sensitivities
from gcbm_serve.records.calibration import TARGET_ACCURACY, Calibration
from gcbm_serve.records.rates import recounted
from gcbm_serve.system.terminal import notice
from gcbm_serve.tables.cells import Names
from training.calibration.figures import Model, leans_otherwise, under_new_calibration
from training.calibration.fit import Goals, with_goals


def parse_sensitivities(given: Sensitivities | None, classes: Sequence[str]) -> dict[str, float]:
    """From `--sensitivity CLASS=0.95`: each class, as the model spells it, with its target."""
    if not isinstance(given, Mapping):
        texts = [given] if isinstance(given, str) else given or []
        given = dict(map(_pair, texts))
    known, targets = Names(classes), {}
    for name, target in given.items():
        if (found := known.find(str(name))) is None:
            raise SettingsError(f"The model has no class {quoted(name)}.{did_you_mean(str(name), classes)}")
        if not isinstance(target, int | float) or not 0 <= target <= 1:
            raise SettingsError(f"A sensitivity must lie from 0 to 1, as 0.95 does, not {quoted(target)}.")
        targets[found] = float(target)
    return targets


def _pair(text: str) -> tuple[str, float]:
    name, equals, value = str(text).rpartition("=")
    try:
        return name, float(value if equals else "")
    except ValueError:
        raise SettingsError(f"--sensitivity takes CLASS=0.95, not {quoted(text)}.") from None


def can_retarget(calibration: Calibration, goals: Goals) -> bool:
    """Whether the evidence that it keeps is enough for these goals."""
    return calibration.is_fitted and bool(calibration.evidence.logits or not goals.sensitivity)


def retargeted(model: Model, goals: Goals) -> Model:
    calibration, baseline = with_goals(model.calibration, model.classes, goals), model.baseline
    if leans_otherwise(calibration, model.calibration, len(model.classes)):
        baseline = recounted(baseline, model.classes, calibration)
    return model.model_copy(update={"calibration": calibration, "baseline": baseline})


def with_reviewers_of(earlier: ModelDescription, model: Model) -> Model:
    """What `earlier` learned of people holds for any model. Of a person's two records, the fuller stays."""
    both = sorted([*earlier.reviewers.items(), *model.reviewers.items()], key=lambda item: item[1].checked)
    return model.model_copy(update={"reviewers": dict(both)})


def inheriting(model: Model, kind: Kind, folder: Path) -> Model:
    """`model` is about to replace whatever is in `folder`, whose targets and reviewers must not be lost."""
    try:
        replaced = kind.read_index(folder, ModelDescription)
    except ArtifactError:  # There is none, or a damaged one.
        return model
    own, theirs = Goals.of(model.calibration), Goals.of(replaced.calibration)
    goals, model = _stricter(own, theirs.among(model.classes)), with_reviewers_of(replaced, model)
    if gone := [name for name in theirs.sensitivity if name not in model.classes]:
        notice(f"The new model has no class {gone[0]}, so the sensitivity target of {folder} for it ends.")
    if replaced.model_id == model.model_id and replaced.calibration.evidence != model.calibration.evidence:
        notice(f"{folder} was calibrated on other images than the run. To keep that, repeat gcbm calibrate.")
    if goals == own:
        return model
    if not can_retarget(model.calibration, goals):
        raise OutputError(
            f"{folder} is calibrated for {theirs}, which the new model can't meet without images. "
            "Write it to another folder, and run gcbm calibrate on that."
        )
    notice(f"Keeping the targets of {folder}: {goals}. gcbm calibrate changes them.")
    return under_new_calibration(retargeted(model, goals), model.calibration)


def _stricter(one: Goals, other: Goals) -> Goals:
    """Each target that either has set. Where both have, the higher."""
    accuracy = max({one.accuracy, other.accuracy} - {TARGET_ACCURACY}, default=TARGET_ACCURACY)
    higher = {name: max(goal, one.sensitivity.get(name, 0)) for name, goal in other.sensitivity.items()}
    return Goals(accuracy, {**one.sensitivity, **higher}, one.preferences)
