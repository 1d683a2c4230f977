"""Putting a bundle into BentoML's model store."""

import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import bentoml
from bentoml.exceptions import BentoMLException, NotFound

from gcbm_serve.bundle.artifacts import BUNDLE
from gcbm_serve.bundle.model_store import stored_folder
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.errors import ArtifactError, OutputError, SettingsError, first_line, quoted
from gcbm_serve.system.storage import file_sha256

_UNNAMED = "gcbm-bundle"


def store_bundle(bundle: Bundle, name: str) -> str:
    """Copy it as NAME:VERSION, or as a new version of NAME, and return the tag."""
    try:
        tag = bentoml.Tag.from_str(name)
    except (BentoMLException, ValueError) as error:
        raise SettingsError(
            f"{quoted(name)} is not NAME or NAME:VERSION. Each has up to 63 letters, digits, dots, dashes "
            "and underscores, and begins and ends with a letter or digit."
        ) from error
    if tag.version == "latest":  # BentoML's pointer to the newest version has that name.
        tag = bentoml.Tag(tag.name, None)
    try:
        with bentoml.models.create(tag, labels={"model_id": bundle.manifest.model_id}) as stored:
            for file in _files(bundle.folder, bundle):
                (copy := Path(stored.path, file)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(bundle.folder / file, copy)
    except (BentoMLException, OSError) as error:
        raise OutputError(f"Can't store {bundle.folder} as {name}: {first_line(error)}.") from error
    return str(stored.tag)


def store_by_content(bundle: Bundle) -> str:
    """Its version is the hash of all that is copied, so bentos share a copy just when nothing differs."""
    version = _digest(bundle.folder, bundle)
    tag = f"{_UNNAMED}:{version}"
    with suppress(ArtifactError):
        if _digest(stored_folder(tag), bundle) == version:
            return tag
    with suppress(NotFound):  # BentoML copies in place, so a build that was killed leaves a part.
        bentoml.models.delete(tag)
    return store_bundle(bundle, tag)


def _files(folder: Path, bundle: Bundle) -> list[Path]:
    """The bundle's own files in `folder`: not a user's beside them, nor a hidden, unfinished engine."""
    own = BUNDLE.own_names(bundle.manifest.files)
    walked = os.walk(folder, followlinks=True)
    found = (Path(parent, name).relative_to(folder) for parent, _, names in walked for name in names)
    return sorted(
        file for file in found if file.parts[0] in own and not any(part[0] == "." for part in file.parts)
    )


def _digest(folder: Path, bundle: Bundle) -> str:
    hashes = {file.as_posix(): file_sha256(folder / file) for file in _files(folder, bundle)}
    return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()[:16]
