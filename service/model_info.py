"""What `/model` gives."""

from typing import Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Self

from gcbm_serve.bundle.manifest import Manifest, ModelDescription
from gcbm_serve.model.calibration import Threshold
from service.settings import Limits


class ServedModel(ModelDescription):
    """What the console needs to know, whichever server is behind it."""

    # Of all that calibration fits, which is large, a client has a use only for the threshold.
    triage: SkipJsonSchema[None] = Field(None, exclude=True)
    baseline: SkipJsonSchema[tuple[()]] = Field((), exclude=True)
    review_threshold: Threshold | None = Field(description="Null if the model has not been calibrated.")
    feedback: bool = Field(description="Whether corrections are kept.")

    @classmethod
    def of(cls, manifest: Manifest, **serving: Any) -> Self:
        threshold = manifest.triage.threshold if manifest.triage else None
        described = manifest.model_dump(exclude={"triage", "baseline"})
        return cls(**described, review_threshold=threshold, **serving)


class ModelInfo(ServedModel):
    """The model being served, and how. `classes` and `concepts` are in tensor order."""

    precision: str
    backend: str
    example: str | None = Field(description="The packaged model that is served because none was chosen.")
    workers: int
    threads: int = Field(description="The cores that each worker's encoder uses.")
    limits: Limits
