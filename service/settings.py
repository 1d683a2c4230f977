"""The service's settings. Each is the environment variable `GCBM_` + its name in capitals."""

import os
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from gcbm_serve.artifacts import packaged_runs
from gcbm_serve.errors import SettingsError
from gcbm_serve.record import Record

EXAMPLE_MODEL = "birds"

_MIB = 1024 * 1024


class Limits(Record):
    """What one worker accepts."""

    max_body_bytes: PositiveInt = Field(32 * _MIB, description="A request's body.")
    max_json_bytes: PositiveInt = Field(_MIB, description="A JSON body, or a form's `overrides`.")
    max_pixels: PositiveInt = Field(50_000_000, description="An image's width times its height.")
    max_images: PositiveInt = Field(32, description="The images of one request.")
    max_queue: PositiveInt = Field(64, description="Images, and apart from them corrections, in progress.")
    upload_seconds: PositiveFloat = Field(30, description="The time that a body may take to arrive.")

    @property
    def longest_batch(self) -> int:
        """A request with more images than the queue holds would be told to retry for ever."""
        return min(self.max_images, self.max_queue)


class Settings(Limits):
    # An empty value is a mistake, such as a secret that a template left out. It must not mean "unset".
    model: Annotated[str, Field(min_length=1)] | None = None
    api_key: Annotated[str, Field(min_length=1)] | None = Field(None, repr=False)
    backend: str = "auto"
    workers: PositiveInt = 1
    threads: PositiveInt | None = None
    batch_size: PositiveInt | None = None

    @classmethod
    def from_environment(cls) -> Self:
        given = {
            name: os.environ[variable(name)] for name in cls.model_fields if variable(name) in os.environ
        }
        try:
            return cls.model_validate({name: value.strip() for name, value in given.items()})
        except ValidationError as error:
            problem = error.errors()[0]
            raise SettingsError(
                f"{variable(str(problem['loc'][0]))} is wrong: {problem['msg']}. Mend it or unset it."
            ) from None

    @property
    def model_source(self) -> str:
        """The example goes by its path, so that a user's own folder `birds` can't stand in for it."""
        return self.model or str(packaged_runs().get(EXAMPLE_MODEL, EXAMPLE_MODEL))


def variable(setting: str) -> str:
    return f"GCBM_{setting.upper()}"
