"""How far one way of running a model strays from another, and how far it may."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from export.checks.gate import GateError
from gcbm_serve.backends.head import Head
from gcbm_serve.backends.onnx_runtime import CPU_PROVIDER, open_session
from gcbm_serve.bundle.engines import TENSORRT_GRAPH_FILE
from gcbm_serve.bundle.manifest import Fidelity
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.model.concepts import ConceptSchema
from gcbm_serve.model.contract import MODEL_OUTPUTS, PIXELS, STATE, Floats, Outputs
from gcbm_serve.model.overrides import LEAVE_ALONE
from gcbm_serve.system.terminal import progress


class Tolerances(NamedTuple):
    top1_agreement: float
    concept_drift: float
    override_drift: float

    def enforce(self, found: Fidelity, subject: str, advice: str) -> None:
        faults = []  # Each test is written so that NaN fails it.
        if not found.top1_agreement >= self.top1_agreement:
            faults.append(f"top-1 agreement is {found.top1_agreement:.1%}, under {self.top1_agreement:.1%}")
        if not found.concept_drift <= self.concept_drift:
            faults.append(f"concept drift is {found.concept_drift:.2g}, over {self.concept_drift:g}")
        if not found.override_drift <= self.override_drift:
            faults.append(f"override drift is {found.override_drift:.2g}, over {self.override_drift:g}")
        if faults:
            raise GateError(f"{subject} is refused: on {found.images} images, {'; '.join(faults)}. {advice}")


LIMITS = {
    "fp16": Tolerances(top1_agreement=0.98, concept_drift=0.005, override_drift=0.02),
    "int8": Tolerances(top1_agreement=0.95, concept_drift=0.02, override_drift=0.1),
}


def states_of(graph: Path, pixels: Pixels, description: str) -> Floats:
    # x86's integer kernels would saturate on the 8-bit weights of TensorRT's form, which a GPU does not.
    session = open_session(graph, [CPU_PROVIDER], integer_kernels=graph.name != TENSORRT_GRAPH_FILE)
    states = []
    with progress(description, len(pixels)) as advance:
        for image in pixels:
            states += session.run([STATE], {PIXELS: image[None]})
            advance(1)
    return np.concatenate(states)


def compare(found: Floats, expected: Floats, head: Head, schema: ConceptSchema, synthetic: bool) -> Fidelity:
    """Compare the answers that two sets of states `[N, S]` lead to, without overrides and with."""
    overrides = random_overrides(schema, len(expected), np.random.default_rng(0))
    ours, theirs = head(found), head(expected)
    ours_corrected, theirs_corrected = head(found, overrides), head(expected, overrides)
    our_effect = np.exp(ours_corrected.class_log_probs()) - np.exp(ours.class_log_probs())
    their_effect = np.exp(theirs_corrected.class_log_probs()) - np.exp(theirs.class_log_probs())
    drift = np.abs(ours.concept_probs - theirs.concept_probs)
    return Fidelity(
        images=len(expected),
        synthetic=synthetic,
        top1_agreement=_agreement(ours, theirs),
        concept_drift=drift.mean(),
        max_concept_drift=drift.max(),
        override_agreement=_agreement(ours_corrected, theirs_corrected),
        override_drift=np.abs(our_effect - their_effect).sum(1).mean() / 2,
    )


def differences(found: Outputs, expected: Outputs) -> dict[str, float]:
    """The largest absolute difference in each output."""
    # Contributions and bias explain the winner, which in a near tie may rightly be either class.
    same_winner = found.winners() == expected.winners()
    largest = {}
    for name in MODEL_OUTPUTS:
        ours, theirs = getattr(found, name), getattr(expected, name)
        rows = same_winner if name in ("contributions", "bias") else slice(None)
        largest[name] = float(np.abs(ours[rows] - theirs[rows]).max(initial=0))
    return largest


def random_overrides(schema: ConceptSchema, rows: int, rng: np.random.Generator) -> Floats:
    """`[rows, K]` with a third of the concepts set, some surely and some not, as a person validly could."""
    values = rng.choice([0.0, 1.0, 0.3, 0.8], (rows, len(schema.concepts)))
    for positions in schema.exclusive_positions:
        values[:, positions] = rng.dirichlet(np.full(len(positions), 0.3), rows)
    return np.where(rng.random(values.shape) < 1 / 3, values, LEAVE_ALONE).astype(np.float32)


def _agreement(ours: Outputs, theirs: Outputs) -> float:
    return float(np.mean(ours.winners() == theirs.winners()))
