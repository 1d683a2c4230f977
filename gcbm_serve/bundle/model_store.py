"""Finding a model in BentoML's model store. BentoML is slow to load, so it loads only for a tag."""

import re
from pathlib import Path

from gcbm_serve.errors import ArtifactError, MissingExtraError, OutputError, first_line
from gcbm_serve.system.storage import StrPath

# BentoML takes a bare name too. Here that would make a tag of every mistyped folder.
_TAG = re.compile(r"[a-z0-9][a-z0-9._-]{0,62}:[a-z0-9][a-z0-9._-]{0,62}", re.IGNORECASE | re.ASCII)


def is_tag(source: StrPath) -> bool:
    """Whether `source` has the form NAME:VERSION."""
    return _TAG.fullmatch(str(source)) is not None


def stored_folder(tag: str) -> Path:
    """Only the store on this machine is asked. Nothing is pulled."""
    try:
        import bentoml
    except ModuleNotFoundError as error:
        raise MissingExtraError.of(f"{tag} is no folder here, and a tag", "serve", "bentoml") from error
    try:
        return Path(bentoml.models.get(tag).path)
    except (bentoml.exceptions.BentoMLException, OSError) as error:
        raise ArtifactError(
            f"{tag} is not a folder with a bundle, and BentoML can't give it: {first_line(error)}. "
            "See what its store holds with: bentoml models list"
        ) from error


def stored_tag(folder: Path) -> str | None:
    """The tag of a `folder` that lies in a model store. It has the version itself, and never `latest`."""
    folder = folder.resolve()
    is_stored = (folder / "model.yaml").is_file() and folder.with_name("latest").is_file()
    return f"{folder.parent.name}:{folder.name}" if is_stored else None


def check_not_stored(folder: Path) -> None:
    """For a command that writes into a model. Bentos, jobs and other stores rely on what a tag holds."""
    if tag := stored_tag(folder):
        raise OutputError(
            f"{tag} is in BentoML's model store, where a version never changes. Run this on a copy of "
            f"{folder}, and store that as a new version with: gcbm store COPY {tag.partition(':')[0]}"
        )
