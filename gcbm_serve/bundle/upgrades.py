"""From the index that an earlier release stored to today's. Nothing else knows of earlier formats.

A step takes an index of one format, as plain JSON, and returns that of the next. So to store a new field, add
it to its record, and add a step here that fills it in. A format's number is one more than its count of steps.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gcbm_serve.records.calibration import UNCALIBRATED
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.trust import Weighing

Json = dict[str, Any]
Step = Callable[[Json, Path], Json]
"""It gets the index and its folder."""


def _whole_description(index: Json) -> Json:
    """A model that was stored without a calibration or a weighing gets ones that were fitted on nothing."""
    flat = Weighing.flat(len(index["classes"]), ConceptSchema.model_validate(index))
    absent = {
        "triage": UNCALIBRATED.model_dump(mode="json"),
        "baseline": [],
        "weighing": flat.model_dump(mode="json"),
        "weighs": index.get("weighing") is not None,
        "trust": 1.0,
        "places": None,
    }
    return index | {name: value for name, value in absent.items() if index.get(name) is None}


def _run_1(index: Json, folder: Path) -> Json:
    index = {"verdict": []} | _whole_description(index)
    defaults = index.pop("suited", {})
    if "balance" not in index["settings"]:  # It had none, and not by choice, so its successors do get one.
        index["settings"]["balance"] = defaults["balance"] = 0.0
    return index | {"small_data_defaults": defaults}


def _bundle_1(index: Json, folder: Path) -> Json:
    """Only the graphs of format 2 differ: their default trust is the manifest's. Callers always name one."""
    return index


def _bundle_2(index: Json, folder: Path) -> Json:
    plain_files = index["files"] | index.get("plain_files", {})

    return _whole_description(index) | {"plain_files": plain_files}


def _engine_1(index: Json, folder: Path) -> Json:
    """It may know its graph by the hash with the weighing, which the manifest above it can translate."""
    for file in (above / "manifest.json" for above in folder.parents[1:3]):  # A cascade's stage lies deeper.
        if file.is_file():
            manifest = json.loads(file.read_bytes())
            plain = {manifest["files"][name]: sha for name, sha in manifest.get("plain_files", {}).items()}
            return index | {"graph_sha256": plain.get(index["graph_sha256"], index["graph_sha256"])}
    return index


RUN_STEPS = (_run_1,)
BUNDLE_STEPS = (_bundle_1, _bundle_2)
ENGINE_STEPS = (_engine_1,)
