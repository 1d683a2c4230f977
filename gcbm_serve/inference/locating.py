"""From a model's maps to places in the original image."""

from collections.abc import Sequence

import numpy as np

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import SettingsError, did_you_mean, quoted
from gcbm_serve.images.regions import Box
from gcbm_serve.records.contract import Floats
from gcbm_serve.records.prediction import Location, Prediction

Locate = bool | str | Sequence[str] | None
"""True for the concepts that are likely present or pull most, or the names of concepts and groups."""

_STRONGEST = 5
_DIGITS = 5


def wanted_places(locate: Locate, model: ModelDescription) -> bool | list[str]:
    """`locate`, checked. False if it asks for nothing."""
    if isinstance(locate, str):
        locate = [locate]
    if not isinstance(locate, bool | np.bool_ | list | tuple | None):
        raise SettingsError(f"locate is true, false or a list of concepts' names, not {quoted(locate)}.")
    if not locate:
        return False
    if model.places is None:
        raise SettingsError(
            f"This {model.model} model can't say where a concept is, as it reads no concept from a place. "
            "Train one that can with: gcbm train DATA --model graph-located"
        )
    if not isinstance(locate, list | tuple):
        return True
    for name in locate:
        if not isinstance(name, str) or name not in model.question_by_name:
            nearest = did_you_mean(str(name), list(model.question_by_name))
            raise SettingsError(f"There is no concept or group named {quoted(name)} to locate.{nearest}")
    return list(dict.fromkeys(locate))


def locations(
    prediction: Prediction, maps: Floats, window: Box, wanted: bool | list[str], model: ModelDescription
) -> list[Location]:
    """`maps` is `[K, rows, columns]`. Unless `wanted` names the concepts, the strongest pull comes first."""
    assert model.places is not None
    if not isinstance(wanted, list):
        ranked = sorted(prediction.concepts, key=lambda concept: -abs(concept.contribution))
        wanted = [c.name for rank, c in enumerate(ranked) if rank < _STRONGEST or c.probability >= 0.5]
    questions = {name: model.questions[model.question_by_name[name]] for name in wanted}
    own = maps[[model.index[question.concepts[0]] for question in questions.values()]]
    # Cells of one weight share their float, which halves the memory of an answer with many maps.
    weights, at = np.unique(own.astype(np.float64).round(_DIGITS), return_inverse=True)
    grids = weights.astype(object)[at].reshape(own.shape).tolist()
    found = zip(questions.items(), peaks(own, window).tolist(), grids, strict=True)
    return [
        Location(name=name, x=x, y=y, map=grid, taught=question.name in model.places.taught)
        for (name, question), (x, y), grid in found
    ]


def peaks(maps: Floats, window: Box) -> np.typing.NDArray[np.float64]:
    """`[N, rows, columns]` to `[N, 2]`: the centre of each one's heaviest cell that is on the image."""
    left, top, right, bottom = window
    across, down = np.linspace(left, right, maps.shape[2] + 1), np.linspace(top, bottom, maps.shape[1] + 1)
    across, down = across.clip(0, 1), down.clip(0, 1)
    shows_image = np.outer(np.diff(down), np.diff(across)) > 0
    heaviest = np.where(shows_image, maps, -1).reshape(len(maps), -1).argmax(1)
    rows, columns = np.unravel_index(heaviest, maps.shape[1:])
    return np.column_stack([(across[columns] + across[columns + 1]) / 2, (down[rows] + down[rows + 1]) / 2])
