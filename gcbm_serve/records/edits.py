"""What an expert has taught a trained model: rules, and classes from their description."""

import hashlib
from typing import Literal

from pydantic import ConfigDict, Field

from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record
from gcbm_serve.records.weighing import Weighing

RuleKind = Literal["favours", "rules out", "required", "ignored"]


class ExpertRule(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    concept: str
    rule: RuleKind
    class_: str | None = Field(alias="class", description="Null if the concept is ignored for every class.")

    def __str__(self) -> str:
        if self.rule == "ignored":
            return f"{self.concept} is ignored{f' for {self.class_}' if self.class_ else ''}"
        return f"{self.concept} {'is required by' if self.rule == 'required' else self.rule} {self.class_}"


class Erasure(Record):
    """How R ignored concepts show in a state, so that the head can read an image as if they were as usual."""

    mean: Packed
    """`[S]`"""
    readers: Packed
    """`[R, S]`: how much of each there is."""
    effects: Packed
    """`[R, S]`: what each adds to a state."""


class Discriminant(Record):
    """How well a state fits each class, in nats and up to a constant."""

    weights: Packed
    """`[C, S]`"""
    biases: Packed


class Edit(Record):
    """A step from one model's head to the next one's. No calibration changes it."""

    model_id: str
    """Of the model before."""
    created: str
    rules: tuple[ExpertRule, ...]
    classes: tuple[str, ...]
    """Those that it adds, after the others."""
    temperature: float = Field(gt=0, allow_inf_nan=False)
    weighing: Weighing
    """Whole, and with the new classes."""
    erasure: Erasure | None = None
    discriminant: Discriminant | None = None
    offsets: Packed | None = None
    """`[C]`: what each class's logit gains."""
    outcome: tuple[str, ...] = ()
    """What it changed, in sentences."""


def edited_id(model_id: str, edit: Edit) -> str:
    deciding = edit.model_dump_json(exclude={"model_id", "created", "outcome"})
    return hashlib.sha256(f"{model_id} {deciding}".encode()).hexdigest()[:16]
