"""The options of `score`, checked."""

import os

from pydantic import Field, PositiveInt, ValidationError
from typing_extensions import Self

from gcbm_serve.backends import check_backend_name
from gcbm_serve.errors import SettingsError, first_line
from gcbm_serve.model.record import Record


class Options(Record):
    overrides: str | None
    images: str | None
    image_column: str | None
    top_k: PositiveInt
    keep_state: bool
    incremental: bool
    force: bool
    max_error_rate: float = Field(ge=0, le=1)
    backend: str
    threads: PositiveInt | None
    readers: PositiveInt | None
    ray: str | None
    actors: PositiveInt | None

    @classmethod
    def checked(cls, **given: object) -> Self:
        fields = {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in given.items()}
        try:
            options = cls.model_validate(fields)
        except ValidationError as error:
            raise SettingsError(f"{first_line(error)}.") from error
        check_backend_name(options.backend)
        if options.actors and not options.ray:
            raise SettingsError("--actors is for a job on Ray. Add --ray ADDRESS.")
        return options
