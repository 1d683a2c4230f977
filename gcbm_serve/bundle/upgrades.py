"""From the index that an earlier release stored to today's. Nothing else knows of earlier formats.

A step takes an index of one format, as plain JSON, and returns that of the next. So to store a new field, add
it to its record, and add a step here that fills it in. A format's number is one more than its count of steps.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gcbm_serve.records.calibration import UNCALIBRATED, Calibration
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.rates import Rate, recounted
from gcbm_serve.records.trust import ANYONE, MANNERS, NEWCOMER, TrackRecord
from gcbm_serve.records.weighing import Weighing

Json = dict[str, Any]
Step = Callable[[Json, Path], Json]
"""It gets the index and its folder."""


def _whole_description(index: Json) -> Json:
    """A model that was stored without a calibration gets one that was fitted on nothing."""
    absent = {
        "triage": UNCALIBRATED.model_dump(mode="json"),
        "baseline": [],
        "weighs": index.get("weighing") is not None,
        "trust": 1.0,
        "places": None,
    }
    return index | {name: value for name, value in absent.items() if index.get(name) is None}


def _one_rule(index: Json, settings: Json) -> Json:
    """A class had several profiles, of which the mean remains. Drift counted the likeliest class."""
    spreads = settings.get("graph", {}).get("propagation") != "paper"
    weighing, reviewers = Weighing(to_concepts=spreads), {}
    if index.pop("weighs"):
        old = index["weighing"]
        log_odds, shares = (Packed.model_validate(old[name]).unpack() for name in ("profiles", "shares"))
        mean = np.einsum("cp,cpk->ck", shares, 1 / (1 + np.exp(-log_odds))) / shares.sum(1, keepdims=True)
        counted = {"profiles": Packed.of(np.log(mean / (1 - mean))), "shares": Packed.of(shares.sum(1))}
        weighing = weighing.model_copy(update=counted)
        if old.get("descriptions"):
            reviewers[ANYONE] = _track_record(old, ConceptSchema.model_validate(index)).model_dump(
                mode="json"
            )
    calibration, baseline = Calibration.model_validate(index["triage"]), index["baseline"]
    if calibration.rule:
        rates = recounted(list(map(Rate.model_validate, baseline)), index["classes"], calibration)
        baseline = [rate.model_dump(mode="json") for rate in rates]
    return index | {
        "weighing": weighing.model_dump(mode="json"),
        "reviewers": reviewers,
        "baseline": baseline,
    }


def _track_record(old: Json, schema: ConceptSchema) -> TrackRecord:
    """Each of the old ways of answering gives its share to the manner that errs most nearly as often."""
    shares, errors = 0.02 * np.array(NEWCOMER.shares), np.array([manner.error for manner in MANNERS])
    for way in old["reviewers"]:
        shares[np.abs(errors - (1 - (1 - way["error"]) * (1 - way["blur"]))).argmin()] += way["share"]
    odds = np.exp(Packed.model_validate(old["difficulty"]).unpack())
    return TrackRecord(
        checked=old["descriptions"],
        shares=tuple(shares / shares.sum()),
        odds={question.name: value for question, value in zip(schema.questions, odds, strict=True)},
    )


def _run_1(index: Json, folder: Path) -> Json:
    index = {"verdict": []} | _whole_description(index)
    defaults = index.pop("suited", {})
    if "balance" not in index["settings"]:  # It had none, and not by choice, so its successors do get one.
        index["settings"]["balance"] = defaults["balance"] = 0.0
    return index | {"small_data_defaults": defaults}


def _run_2(index: Json, folder: Path) -> Json:
    """It was trained under random overrides and not for the rule. `--add` doesn't keep either."""
    settings, defaults = index["settings"], index["small_data_defaults"]
    settings["remainder_weight"] = defaults["remainder_weight"] = 0.0
    if settings["random_overrides"] == "questions":
        defaults["random_overrides"] = "questions"
    return _one_rule(index, settings)


def _bundle_1(index: Json, folder: Path) -> Json:
    """Only the graphs of format 2 differ: their default trust is the manifest's. Callers always name one."""
    return index


def _bundle_2(index: Json, folder: Path) -> Json:
    plain_files = index["files"] | index.get("plain_files", {})

    return _whole_description(index) | {"plain_files": plain_files}


def _bundle_3(index: Json, folder: Path) -> Json:
    """Its graphs keep their rule until it is calibrated. The runtime doesn't use that part of them."""
    return _one_rule(index, index["provenance"]["settings"])


def _engine_1(index: Json, folder: Path) -> Json:
    """It may know its graph by the hash with the weighing, which the manifest above it can translate."""
    for file in (above / "manifest.json" for above in folder.parents[1:3]):  # A cascade's stage lies deeper.
        if file.is_file():
            manifest = json.loads(file.read_bytes())
            plain = {manifest["files"][name]: sha for name, sha in manifest.get("plain_files", {}).items()}
            return index | {"graph_sha256": plain.get(index["graph_sha256"], index["graph_sha256"])}
    return index


RUN_STEPS = (_run_1, _run_2)
BUNDLE_STEPS = (_bundle_1, _bundle_2, _bundle_3)
ENGINE_STEPS = (_engine_1,)
