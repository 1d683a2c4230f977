"""From what a user names to a verdict."""

import os
from pathlib import Path
from typing import Any

from gcbm_serve.bundle.artifacts import locate
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, SettingsError, quoted
from gcbm_serve.monitoring.comparison import Drift, compare_rates
from gcbm_serve.monitoring.snapshots import rates_in_metrics
from gcbm_serve.records.rates import Rate
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables import TABLE_SUFFIXES


def drift(
    bundle: StrPath,
    scores: StrPath,
    *,
    since: StrPath | None = None,
    baseline: StrPath | None = None,
    false_alarms: float = 0.05,
    max_change: float = 1,
) -> dict[str, Any]:
    """See `gcbm_serve.drift`."""
    return find_drift(bundle, scores, since, baseline, false_alarms, max_change).model_dump(mode="json")


def find_drift(
    bundle: StrPath,
    scores: StrPath,
    since: StrPath | None,
    baseline: StrPath | None,
    false_alarms: float,
    max_change: float,
) -> Drift:
    if not (isinstance(false_alarms, int | float) and 0 < false_alarms < 1):
        raise SettingsError(f"--false-alarms is a share, such as 0.01, not {quoted(false_alarms)}.")
    if not (isinstance(max_change, int | float) and 0 <= max_change < 100):
        raise SettingsError(f"--max-change is in points, from 0 to under 100, not {quoted(max_change)}.")
    kind, folder = locate(bundle)
    model = kind.read_index(folder, ModelDescription)
    before = model.baseline if baseline is None else _rates(model, baseline)
    if not before:
        raise DataError(
            f"{bundle} holds no rates of its training data. Add them with: gcbm calibrate {bundle} DATA. "
            "Or compare with the scores of images that you trust, as --baseline."
        )
    return compare_rates(before, _rates(model, scores, since), false_alarms, max_change / 100)


def _rates(model: ModelDescription, source: StrPath, since: StrPath | None = None) -> tuple[Rate, ...]:
    text, path = os.fspath(source), Path(source).expanduser()
    if text.startswith(("http://", "https://")) and text.rstrip("/").endswith("/metrics"):
        raise DataError(f"Save {text} to a file, such as now.prom, and name that.")
    if "://" in text or path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES:
        if since is not None:
            raise SettingsError(f"--since is for two copies of /metrics, and {source} is a job or a table.")
        from gcbm_serve.monitoring.scores import rates_in_scores  # Only this way needs pyarrow.

        rates = rates_in_scores(model, source)
    else:
        rates = rates_in_metrics(model, path, None if since is None else Path(since).expanduser())
    if not rates:
        raise DataError(f"{source} holds no answer for an image{f' since {since}' if since else ''}.")
    return rates
