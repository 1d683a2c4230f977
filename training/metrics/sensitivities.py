"""`--sensitivity CLASS=0.95`, as `calibrate` and `compare` take it."""

from collections.abc import Mapping, Sequence

from gcbm_serve.errors import SettingsError, did_you_mean, quoted
from gcbm_serve.options.fields import Sensitivities
from gcbm_serve.tables.cells import Names


def parse_sensitivities(given: Sensitivities | None, classes: Sequence[str]) -> dict[str, float]:
    """Each class, as the model spells it, with its target."""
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
