"""How reviewers' decisions on one image combine, and how their agreement is measured."""

import pytest

from gcbm_serve.records.boxes import Box
from gcbm_serve.records.concepts import ConceptSchema
from service.feedback.agreement import agreements
from service.feedback.annotation import CLASS, subject_of
from service.feedback.case import Case, Save
from service.feedback.correction import Decision
from service.feedback.decisions import entries_of

SCHEMA = ConceptSchema.from_names(["shape::circle", "shape::square", "border"], ["shape"])


def case_of(*decisions):
    case = Case("a" * 64, 0, [], [])
    for revision, (reviewer, fields) in enumerate(decisions, 1):
        decision = Decision(image_sha256="a" * 64, reviewer=reviewer, **fields)
        case = case.after(Save(revision, reviewer), list(entries_of(decision, case, SCHEMA)))
    return case


STOP, WAY = {"label": "stop"}, {"label": "one way"}
BORDER = {"overrides": {"border": 1}}


def settling(said, seen):
    return said | {"settles": {CLASS: seen}}


SPLIT = [("A", STOP), ("B", WAY)]
SETTLED = [("A", STOP), ("B", settling(WAY, 1))]
OUTCOMES = {
    "another's undo": ([("A", STOP), ("B", BORDER), ("B", {})], "stop", []),
    "a change of mind": ([("A", STOP), ("A", WAY)], "one way", []),
    "none of these": ([("A", STOP), ("B", {"none_of_these": True})], None, [CLASS]),
    "settled, whatever else is edited": ([*SETTLED, ("A", STOP | BORDER)], "one way", []),
    "a later dissent": ([*SETTLED, ("C", STOP)], None, [CLASS]),
    "a settlement undone": ([*SETTLED, ("B", WAY)], None, [CLASS]),
    "settled back": ([*SETTLED, ("A", settling(STOP, 2))], "stop", []),
    "settled both ways at once": ([*SPLIT, ("A", settling(STOP, 2)), ("B", settling(WAY, 2))], None, [CLASS]),
    "left blank": ([*SPLIT, ("C", settling({}, 2))], None, []),
    "part of a group": (
        [("A", {"overrides": {"shape": "circle"}}), ("B", {"overrides": {"shape::square": 0.8}})],
        None,
        ["shape"],
    ),
    "format 1": ([(who, said | {"replaces_all": True}) for who, said in SPLIT], "one way", []),
}


@pytest.mark.parametrize(("decisions", "label", "conflicts"), OUTCOMES.values(), ids=OUTCOMES)
def test_outcome(decisions, label, conflicts):
    consensus, found = case_of(*decisions).outcome()
    assert (consensus.label, found) == (label, conflicts)


def test_agreement_is_of_the_readings_before_any_settlement():
    # 20 both yes, 15 both no and 15 split: 70% agree, where chance gives 0.55² + 0.45².
    pairs = [(STOP, STOP)] * 20 + [(WAY, WAY)] * 15 + [(STOP, WAY)] * 15
    cases = [case_of(("A", a | BORDER), ("B", b), ("B", a | {"settles": {CLASS: 2}})) for a, b in pairs]
    (found,) = agreements(cases)
    assert found == (CLASS, 50, pytest.approx(0.7), pytest.approx((0.7 - 0.505) / 0.495))


def test_a_whole_say_takes_back_only_what_its_model_knows():
    assert case_of(("A", {"overrides": {"gone": 1, "border": 1}}), ("A", STOP)).outcome()[0].overrides == {
        "gone": 1
    }


def test_boxes_that_mostly_overlap_are_of_one_subject():
    left, near, right = Box(0, 0, 0.4, 1), Box(0.05, 0, 0.45, 1), Box(0.5, 0, 1, 1)
    assert [subject_of(box, [(0, left)]) for box in (near, right, None)] == [0, 1, 1]
    assert [subject_of(box, [(0, None), (0, left)]) for box in (near, right, None)] == [0, 1, 0]
    assert subject_of(right, [(0, None)]) == 0
