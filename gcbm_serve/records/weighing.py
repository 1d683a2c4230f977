"""The numbers of the decision rule, for C classes, K concepts and Q questions. None is part of `model_id`."""

import numpy as np
from pydantic import Field

from gcbm_serve.records.concepts import ConceptSchema
from gcbm_serve.records.contract import Array
from gcbm_serve.records.packed import Packed
from gcbm_serve.records.record import Record


class Weighing(Record):
    """A part that is None was not fitted on images, and is read off the head when the model is opened."""

    profiles: Packed | None = None
    """`[C, K]`: the log-odds of each concept in each class."""
    shares: Packed | None = None
    """`[C]`: of the training images. They are taken as equal if unknown."""
    weights: Packed | None = None
    """`[Q]`: how much of what a question says of the class is not already said by the others."""
    to_concepts: float = Field(0, ge=0, allow_inf_nan=False)
    """How much of an answer's surprise the model's `edges` pass to the other concepts."""
    to_class: float = Field(0, ge=0, allow_inf_nan=False)
    """How much of that goes on to the class."""

    def fits(self, classes: int, schema: ConceptSchema) -> bool:
        shapes = [(classes, len(schema.concepts)), (classes,), (len(schema.questions),)]
        parts = zip((self.profiles, self.shares, self.weights), shapes, strict=True)
        is_positive = all(part is None or (part.unpack() > 0).all() for part in (self.shares, self.weights))
        return is_positive and all(part is None or part.shape == shape for part, shape in parts)

    def class_shares(self, classes: int) -> Array:
        shares = self.shares.unpack() if self.shares else np.ones(classes)
        return shares / shares.sum()
