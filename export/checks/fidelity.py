"""How far one way of running a model strays from another, and how far it may."""

from typing import Any, Literal, NamedTuple

import numpy as np

from export.checks import GateError
from export.checks.images import Sample
from gcbm_serve.backends.base import Backend
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.self_test import head_objection, reference_session
from gcbm_serve.bundle.engines import source_graph
from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.decision.rule import Rule
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.monitoring.gate import Bootstrap, Change, failures
from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import (
    HEAD_FILE,
    HEAD_OUTPUTS,
    MODEL_FILE,
    PIXELS,
    PLAIN_OUTPUTS,
    STATE,
    Floats,
    Outputs,
)
from gcbm_serve.records.overrides import LEAVE_ALONE
from gcbm_serve.records.trust import AUTO, Trust
from gcbm_serve.system.terminal import tracked

_SPLITS = (1, 3, 6, 10)  # Batches of 1, 2, 3, 4 and 18: each CUDA graph, and one past the default profile.
_TRUSTS: tuple[Trust, ...] = (1, AUTO)


class Tolerances(NamedTuple):
    top1_agreement: float
    concept_drift: float
    override_drift: float

    def enforce(self, found: "Compared", subject: str, advice: str) -> Fidelity:
        fidelity, least = found.fidelity, self.top1_agreement
        limits = self._asdict() | {"top1_agreement": 1 - least}
        faults = {"top1_agreement": f"top-1 agreement is {fidelity.top1_agreement:.1%}, under {least:.1%}"}
        for name in ("concept_drift", "override_drift"):
            faults[name] = f"{name.replace('_', ' ')} is {getattr(fidelity, name):.4g}, over {limits[name]:g}"
        if failed := failures(found.changes, {name: 100 * limit for name, limit in limits.items()}):
            said = "; ".join(faults[name] for name in failed)
            raise GateError(f"{subject} is refused: on {fidelity.images} images, {said}. {advice}")
        return fidelity


class Compared(NamedTuple):
    fidelity: Fidelity
    changes: dict[str, Change]
    """For each of the `Tolerances`, the fall from full agreement."""


LIMITS = {
    "fp16": Tolerances(top1_agreement=0.98, concept_drift=0.005, override_drift=0.02),
    "int8": Tolerances(top1_agreement=0.95, concept_drift=0.02, override_drift=0.1),
}
# Among so few images one near tie would fail a test of agreement, so drift alone decides.
_BACKEND_LIMITS = {
    "fp32": Tolerances(top1_agreement=0, concept_drift=0.001, override_drift=0.002),
    **{precision: limits._replace(top1_agreement=0) for precision, limits in LIMITS.items()},
}


def states_of(session: Any, pixels: Pixels, description: str) -> Floats:
    return np.concatenate(
        [session.run([STATE], {PIXELS: image[None]})[0] for image in tracked(description, pixels)]
    )


def compare(found: Floats, expected: Floats, rule: Rule, synthetic: bool) -> Compared:
    """Compare the answers that two sets of states `[N, S]` lead to, without overrides and with."""
    overrides = random_overrides(rule.model, len(expected), np.random.default_rng(0))
    ours, theirs = rule(found), rule(expected)
    ours_corrected, theirs_corrected = rule(found, overrides), rule(expected, overrides)
    our_effect = np.exp(ours_corrected.class_log_probs()) - np.exp(ours.class_log_probs())
    their_effect = np.exp(theirs_corrected.class_log_probs()) - np.exp(theirs.class_log_probs())
    drift = np.abs(ours.concept_probs - theirs.concept_probs)
    strays = {
        "top1_agreement": ours.labels != theirs.labels,
        "concept_drift": drift.mean(1),
        "override_drift": np.abs(our_effect - their_effect).sum(1) / 2,
    }
    bootstrap, full = Bootstrap(np.arange(len(expected))), np.ones(len(expected))
    changes = {name: bootstrap.paired(full, full - each) for name, each in strays.items()}
    fidelity = Fidelity(
        images=len(expected),
        synthetic=synthetic,
        top1_agreement=_agreement(ours, theirs),
        least_agreement=1 + changes["top1_agreement"].low,
        concept_drift=drift.mean(),
        max_concept_drift=drift.max(),
        override_agreement=_agreement(ours_corrected, theirs_corrected),
        override_drift=strays["override_drift"].mean(),
    )
    return Compared(fidelity, changes)


def random_overrides(schema: ConceptSchema, rows: int, rng: np.random.Generator) -> Floats:
    """`[rows, K]` with a third of the concepts set, some surely and some not, as a person validly could."""
    values = rng.choice([0.0, 1.0, 0.3, 0.8], (rows, len(schema.concepts)))
    for positions in schema.exclusive_positions:
        values[:, positions] = rng.dirichlet(np.full(len(positions), 0.3), rows)
    return np.where(rng.random(values.shape) < 1 / 3, values, LEAVE_ALONE).astype(np.float32)


def _agreement(ours: Outputs, theirs: Outputs) -> float:
    return float(np.mean(ours.labels == theirs.labels))


def check_backend(
    backend: Backend,
    stage: Bundle,
    sample: Sample,
    subject: str,
    advice: str,
    precision: str | None = None,
    corrects: Literal["as the rule", "as head.onnx"] | None = "as the rule",
) -> Fidelity:
    """Raise `GateError` if `backend` strays from the CPU's further than `precision`, or the bundle's, may.

    Unless it `corrects` nothing, it is tried with overrides too.
    """
    manifest, head, rng = stage.manifest, Head(stage.folder / HEAD_FILE), np.random.default_rng(0)
    rule, states = Rule(manifest, head), []
    reference, names = (
        rule if corrects == "as the rule" else head,
        HEAD_OUTPUTS if corrects else PLAIN_OUTPUTS,
    )
    for batch in filter(len, np.split(sample.pixels, _SPLITS)):
        override = random_overrides(manifest, len(batch), rng)
        for given, trust in [(None, _TRUSTS[0]), *((override, trust) for trust in _TRUSTS if corrects)]:
            found = backend.run(batch, given, trust)
            if objection := head_objection(found, reference(found.state, given, trust), manifest, names):
                raise GateError(f"{subject} is refused: {objection}. {advice}")
        states.append(found.state)
    graph = source_graph(stage) if backend.name == "tensorrt" else MODEL_FILE
    expected = states_of(reference_session(stage.graphs / graph), sample.pixels, "Checking")
    compared = compare(np.concatenate(states), expected, rule, sample.synthetic)
    return _BACKEND_LIMITS[precision or manifest.precision].enforce(compared, subject, advice)
