"""The service's settings. Each is the environment variable `GCBM_` + its name in capitals."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
from typing_extensions import Self

from gcbm_serve.bundle.artifacts import packaged_runs
from gcbm_serve.errors import SettingsError
from gcbm_serve.records.contract import WHOLE_MODEL
from gcbm_serve.records.record import Record
from gcbm_serve.system.processes import usable_cores

EXAMPLE_MODEL = "birds"

_MIB = 1024 * 1024
_SWITCHES = ("", "0", "1", "false", "true", "no", "yes", "off", "on", ":memory:")


class Limits(Record):
    """What one worker accepts."""

    max_body_bytes: PositiveInt = Field(32 * _MIB, description="A request's body.")
    max_json_bytes: PositiveInt = Field(_MIB, description="A JSON body, or a form's `overrides`.")
    max_pixels: PositiveInt = Field(52_000_000, description="An image's width times its height.")
    max_decode_bytes: PositiveInt = Field(
        175_000_000, description="The memory for decoding an image, and for all that are decoded at once."
    )
    work_seconds: PositiveFloat = Field(
        8, description="The time for decoding and explaining one request's images. Those left get an error."
    )
    max_images: PositiveInt = Field(32, description="The images of one request.")
    max_map_values: PositiveInt = Field(
        3_000_000, description="In the maps that `locate` asks of a batch: images x concepts x cells."
    )
    max_rows: PositiveInt = Field(10_000, description="The rows of one request to `/table`.")
    max_queue: PositiveInt = Field(64, description="Images, and apart from them corrections, in progress.")
    upload_seconds: PositiveFloat = Field(30, description="The time that a body may take to arrive.")

    @property
    def longest_batch(self) -> int:
        """A request with more images than the queue holds would be told to retry for ever."""
        return min(self.max_images, self.max_queue)


class ServiceSettings(Limits, BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GCBM_", use_attribute_docstrings=True)

    # An empty value is a mistake, such as a secret that a template left out. It must not mean "unset".
    model: Annotated[str, Field(min_length=1)] | None = None
    """A bundle's folder or tag, or a packaged model's name. `birds` if unset."""
    api_key: Annotated[str, Field(min_length=1)] | None = Field(None, repr=False)
    """The key that clients must send."""
    model_name: str = Field(WHOLE_MODEL, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")
    """The model's name under `/v2`."""
    backend: str = "auto"
    workers: PositiveInt = 1
    """Processes, each with a copy of the model."""
    threads: PositiveInt | None = None
    """Each worker's encoder threads. If unset, workers share the physical cores that they may use."""
    passes: PositiveInt | None = None
    """Passes of the encoder at once, which share those threads. If unset, one for each thread with a bundle
    that was tuned to under 10 ms, on a CPU, and otherwise 1."""
    batch_size: PositiveInt | None = None
    """Images in one pass of the encoder. If unset, the backend's own. On a CPU, large batches are slower."""
    feedback: Path | None = None
    """The SQLite file that keeps corrections."""
    feedback_images: bool = False
    """Whether that file keeps the corrected images too."""

    @field_validator("feedback", mode="before")
    @classmethod
    def _is_no_switch(cls, value: object) -> object:
        """`GCBM_FEEDBACK=false` must not start keeping corrections, in a file of that name."""
        if str(value).lower() in _SWITCHES:
            raise ValueError("it takes the path of a file, such as feedback.sqlite")
        return value

    @field_validator("*", mode="before")
    @classmethod
    def _stripped(cls, value: object) -> object:
        return value.strip() if isinstance(value, str) else value

    @field_validator("feedback_images")
    @classmethod
    def _has_a_store(cls, value: bool, info: ValidationInfo) -> bool:
        if value and info.data.get("feedback") is None:
            raise ValueError(f"it needs {variable('feedback')}")
        return value

    @classmethod
    def from_environment(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            problem = error.errors()[0]
            name, cause = variable(str(problem["loc"][0])), problem["msg"].removeprefix("Value error, ")
            raise SettingsError(f"{name} is wrong: {cause}. Mend it or unset it.") from None

    @property
    def model_source(self) -> str:
        """The example goes by its path, so that a user's own folder `birds` can't stand in for it."""
        return self.model or str(packaged_runs().get(EXAMPLE_MODEL, EXAMPLE_MODEL))

    @property
    def threads_per_worker(self) -> int:
        return self.threads or max(1, usable_cores(physical=True) // self.workers)


def variable(setting: str) -> str:
    return f"GCBM_{setting.upper()}"
