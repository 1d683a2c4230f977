"""The rates in saved copies of the service's `/metrics`."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.errors import DataError, ModelMismatchError, first_line
from gcbm_serve.records.rates import NOVEL, Rate, Subject, Tally
from gcbm_serve.tables.text import read_lines

IMAGES = "gcbm_images_total"
OBSERVED = "gcbm_observed_total"
STARTED = "gcbm_start_time_seconds"


class _Snapshot(NamedTuple):
    started: float
    images: int
    observed: Counter[Subject]


def rates_in_metrics(model: ModelDescription, path: Path, since: Path | None = None) -> tuple[Rate, ...]:
    """Of the images since the service started, or since an earlier copy was saved."""
    started, images, observed = _read(path, model)
    if since is not None:
        earlier = _read(since, model)
        if earlier.started != started:
            raise DataError(
                f"The service was restarted between {since} and {path}, or they come from two replicas. "
                "Without --since, the period begins at its start."
            )
        if earlier.images > images:
            raise DataError(f"{since} was saved after {path}. Give the earlier one as --since.")
        images, observed = images - earlier.images, observed - earlier.observed
    subjects = Tally(model.classes, model.concepts).subjects
    # A copy may be saved between the counting of an image and of what it shows.
    return tuple(
        Rate(kind=kind, name=name, count=min(observed[kind, name], images), images=images)
        for kind, name in subjects
        if images and (model.calibration.is_fitted or (kind, name) != NOVEL)
    )


def _read(path: Path, model: ModelDescription) -> _Snapshot:
    from prometheus_client.parser import text_string_to_metric_families

    text = "\n".join(line.rstrip("\r\n") for line in read_lines(path))
    try:
        samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        ours = [sample for sample in samples if sample.name in (IMAGES, OBSERVED, STARTED)]
        values = {(s.name, s.labels.get("kind", ""), s.labels.get("name", "")): int(s.value) for s in ours}
    except (ValueError, IndexError, OverflowError) as error:
        raise DataError(
            f"{path} is neither named as a table is, nor a copy of /metrics ({first_line(error)})."
        ) from error
    if others := {sample.labels.get("model_id", "") for sample in ours} - {model.model_id}:
        raise ModelMismatchError(f"{path} is of another model ({min(others)}, not {model.model_id}).")
    if len(values) < len(ours):
        raise DataError(f"{path} holds several copies of /metrics. Save each to a file of its own.")
    subjects = Tally(model.classes, model.concepts).subjects
    for key in ((IMAGES, "", ""), (STARTED, "", ""), *((OBSERVED, *subject) for subject in subjects)):
        if values.get(key, -1) < 0:
            raise DataError(f"{path} lacks counts in {key[0]}. Save the whole of the service's /metrics.")
    observed = Counter({(kind, name): values[OBSERVED, kind, name] for kind, name in subjects})
    return _Snapshot(values[STARTED, "", ""], values[IMAGES, "", ""], observed)
