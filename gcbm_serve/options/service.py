"""The options of the commands in `service`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gcbm_serve.options.fields import ARGUMENT, Browser, BundleSource, Count, Force, Port, options_record


@options_record
class ReviewOptions:
    scores: Annotated[str, ARGUMENT]
    """The --out of a finished gcbm score, or that of gcbm evaluate for its labels in doubt."""
    all: bool = False
    """Review every row, not only those marked needs_review."""
    out: Path | None = None
    """The corrections table. [default: NAME.corrections.csv beside SCORES]"""
    bundle: str | None = None
    """The job's bundle, if it has moved."""
    images: str | None = None
    """The folder of the job's images, if it has moved."""
    reviewer: str | None = None
    """The name that a new tab starts with. Without one, each browser is a reviewer of its own."""
    blind: bool = False
    """Hide other reviewers' decisions, for a second reading."""
    port: Port = 3001
    browser: Browser = True


@options_record
class FeedbackOptions:
    store: Annotated[Path, ARGUMENT]
    """The SQLite file of gcbm serve or gcbm review."""
    out: Path
    """The CSV file to write. Stored images go in a folder beside it."""
    images: Path | None = None
    """A folder in which to find, by their hashes, images that weren't stored."""
    each_reviewer: bool = False
    """Give a row for each reviewer of an image. Not for training."""
    force: Force = False


@options_record
class ServeOptions:
    bundle: Annotated[str | None, ARGUMENT] = None
    """A bundle's folder or tag, or a packaged model's name. [default: GCBM_MODEL, or birds]"""
    host: str = "127.0.0.1"
    """The address to listen on. 0.0.0.0 is all of them."""
    port: Annotated[int, Field(ge=1, le=65535)] = 3000
    """The port to listen on."""
    workers: Count | None = None
    """Processes that share the cores. [default: GCBM_WORKERS, or 1]"""
    feedback: bool = True
    """Keep corrections and their images: where GCBM_FEEDBACK says, or else in feedback.sqlite."""


@options_record
class StoreOptions:
    bundle: BundleSource
    name: Annotated[str, ARGUMENT]
    """NAME:VERSION, or NAME for a new version of it."""


@options_record
class BuildBentoOptions:
    bundle: BundleSource
    backend: str | None = None
    """One that gcbm doctor lists, such as cuda. [default: GCBM_BACKEND, or the CPU]"""
    name: str = "gcbm-serve"
    """The bento's name."""
    version: str | None = None
    """The bento's version. [default: a new one]"""
