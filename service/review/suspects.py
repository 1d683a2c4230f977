"""A report's list of labels in doubt, as a job to review."""

import json
from pathlib import Path

from gcbm_serve.bundle.artifacts import BUNDLE, locate
from gcbm_serve.errors import DataError
from gcbm_serve.options.export import ExportOptions
from gcbm_serve.options.runtime import ScoreOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.storage import file_sha256
from gcbm_serve.tables import open_table
from gcbm_serve.tables.suspects import METRICS_FILE, REGION, SUSPECTS_FILE


def list_in(source: str) -> Path | None:
    """The list, if `source` is that or its report's folder."""
    path = Path(source).expanduser()
    file = path if path.name == SUSPECTS_FILE else path / SUSPECTS_FILE
    return file if file.is_file() and file.with_name(METRICS_FILE).is_file() else None


def scored(file: Path, model: str | None) -> Path | None:
    """The job, which is kept beside the list. None if the list is empty. `model` replaces the report's."""
    with open_table(file) as table:
        columns, is_empty = table.columns, next(iter(table), None) is None
    if is_empty:
        return None
    try:
        metrics = json.loads(file.with_name(METRICS_FILE).read_bytes())
        named, work = metrics["model"], file.with_name(f"review-{metrics['model_id']}")
    except (ValueError, LookupError, TypeError) as error:
        raise DataError(f"{file.parent} doesn't say which model it is of. Repeat gcbm evaluate.") from error
    kind, bundle = locate(model or (file.parent / named if (file.parent / named).is_dir() else named))
    if kind is not BUNDLE:
        run, bundle = bundle, work / "bundle"
        if not BUNDLE.holds(bundle):
            call("export", ExportOptions(run, bundle))
    job = work / f"{file_sha256(file)[:8]}.parquet"
    roi = {"roi": (REGION,), "box_format": "xyxy"} if REGION in columns else {}
    call("score", ScoreOptions(bundle, file, job, keep_state=True, **roi))  # type: ignore[arg-type]
    return job
