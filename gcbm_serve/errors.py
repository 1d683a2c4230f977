"""Mistakes that a user can mend.

Each message names the cause and, where there is one, the fix. The command line prints it and exits
with `exit_code`; the service answers with a 4xx that carries `code`. Any other exception is a fault of ours.
"""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class GcbmError(Exception):
    """The base of every error that is meant for a user."""

    code = "error"
    exit_code = 2


class ImageError(GcbmError, ValueError):
    """An image can't be read or is past a limit."""

    code = "invalid_image"


class OverrideError(GcbmError, ValueError):
    """Overrides name an unknown concept or give an impossible value."""

    code = "invalid_override"


class StateError(GcbmError, ValueError):
    """A state token is damaged."""

    code = "invalid_state"


class ModelMismatchError(StateError):
    """A state token is sound, but another model made it."""

    code = "model_mismatch"


class ArtifactError(GcbmError, ValueError):
    """A run or bundle is missing, damaged or of a newer format."""

    code = "invalid_artifact"


class DataError(GcbmError, ValueError):
    """A table, dataset or embeddings file can't be used as it is."""

    code = "invalid_data"


class SettingsError(GcbmError, ValueError):
    """An argument, flag or configuration value is wrong."""

    code = "invalid_settings"


class OutputError(GcbmError):
    """A result can't be written where it was asked for."""

    code = "cannot_write"


class EncoderError(GcbmError):
    """An encoder or its weights can't be loaded."""

    code = "encoder_unavailable"


class ExportError(GcbmError):
    """A model can't be exported, or its export disagrees with it."""

    code = "export_failed"


class BackendError(GcbmError):
    """A backend can't run here."""

    code = "backend_unavailable"


class MissingExtraError(GcbmError, ImportError):
    """An optional dependency is not installed."""

    code = "missing_extra"

    @classmethod
    def of(cls, purpose: str, extra: str, module: str | None) -> "MissingExtraError":
        """`purpose` starts the sentence, as in "Reading Parquet"."""
        return cls(
            f"{purpose} needs the '{extra}' extra ({module} is not installed). "
            f'In the gcbm-serve checkout, run: pip install ".[{extra}]"'
        )


def quoted(value: object, limit: int = 80) -> str:
    """A user's value for a message: escaped, and cut if it is long."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest of the `known` names."""
    spelling = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name[:200].casefold(), spelling, n=3, cutoff=0)
    return f" Did you mean {' or '.join(repr(spelling[key]) for key in nearest)}?" if nearest else ""


def first_line(error: BaseException) -> str:
    """The gist of a library's exception, to quote as a cause."""
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        field = ".".join(str(part)[:200] for part in problem["loc"])
        return f"{field}: {problem['msg']}" if field else problem["msg"]
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__
