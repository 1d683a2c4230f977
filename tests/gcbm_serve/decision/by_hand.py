"""A rule for a head that is no run's."""

from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.decision.rule import Rule
from gcbm_serve.records.calibration import UNCALIBRATED


def rule_on(head, schema, classes, weighing):
    facts = {"model_id": "a", "model": "cbm", "classes": classes, "state_size": 1, "trust": 1, "baseline": ()}
    absent = dict.fromkeys(("encoder", "preprocessing", "places"))
    fitted = {"calibration": UNCALIBRATED, "weighing": weighing, "reviewers": {}}
    return Rule(ModelDescription(**schema.model_dump(), **facts, **absent, **fitted), head)
