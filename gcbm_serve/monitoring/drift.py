"""From a model and its answers, in a job, a table or a copy of `/metrics`, to their drift."""

import os
from pathlib import Path

from gcbm_serve.bundle.artifacts import REPLACED, locate, maker_of
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, SettingsError
from gcbm_serve.monitoring.comparison import Drift, compare_rates
from gcbm_serve.monitoring.scores import rates_in_scores, scorer_of
from gcbm_serve.monitoring.snapshots import rates_in_metrics
from gcbm_serve.options.runtime import DriftOptions
from gcbm_serve.records.rates import Rate
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables import TABLE_SUFFIXES


def find_drift(options: DriftOptions) -> Drift:
    bundle, baseline = options.bundle, options.baseline
    kind, folder = locate(maker_of(bundle, scorer_of(options.scores)) if str(bundle) in REPLACED else bundle)
    model = kind.read_index(folder, ModelDescription)
    before = model.baseline if baseline is None else _rates(model, folder, baseline)
    if not before:
        raise DataError(
            f"{bundle} holds no rates of its training data. Add them with: gcbm calibrate {bundle} DATA. "
            "Or compare with the scores of images that you trust, as --baseline."
        )
    after = _rates(model, folder, options.scores, options.since)
    return compare_rates(before, after, options.false_alarms, options.max_change / 100)


def _rates(
    model: ModelDescription, home: Path, source: StrPath, since: StrPath | None = None
) -> tuple[Rate, ...]:
    text, path = os.fspath(source), Path(source).expanduser()
    if text.startswith(("http://", "https://")) and text.rstrip("/").endswith("/metrics"):
        raise DataError(f"Save {text} to a file, such as now.prom, and name that.")
    if "://" in text or path.is_dir() or path.suffix.lower() in TABLE_SUFFIXES:
        if since is not None:
            raise SettingsError(f"--since is for two copies of /metrics, and {source} is a job or a table.")
        rates = rates_in_scores(model, home, source)
    else:
        rates = rates_in_metrics(model, path, None if since is None else Path(since).expanduser())
    if not rates:
        raise DataError(f"{source} holds no answer for an image{f' since {since}' if since else ''}.")
    return rates
