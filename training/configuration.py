"""From a recipe or TOML file, and the flags over it, to resolved settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from gcbm_serve.errors import SettingsError, did_you_mean, first_line, quoted
from gcbm_serve.system.storage import StrPath
from training.data.settings import DataSettings
from training.features.embedded_set import holds_embeddings
from training.models import FAMILIES, MODELS
from training.settings import Settings

_RECIPES = Path(__file__).with_name("recipes")
_CLIP = "open_clip:ViT-B-16-quickgelu/openai"
_FINE_TUNING = {"batch_size": 32, "feature_noise": 0.0, "flatten": 0, "learning_rate": 1e-3}
_FINE_TUNING_EPOCHS = 15
_PATHS = [
    ("embeddings",),
    ("data", "images"),
    ("data", "class_concepts"),
    ("data", "concepts"),
    ("data", "add"),
    ("data", "splits_from"),
    ("graph", "edges"),
]


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_RECIPES.glob("*.toml"))}


def resolve_settings(
    config: StrPath | Mapping[str, Any] | None = None, source: Path | None = None, **flags: Any
) -> Settings:
    """`flags` go over `config`, which goes over the defaults. A flag that is None is not given."""
    flags = {name: value for name, value in flags.items() if value is not None}
    data_flags = {name: flags.pop(name) for name in DataSettings.model_fields if name in flags}
    below = config if isinstance(config, Mapping) else _read(config)
    given = _merged(_anchored(_merged(flags, {"data": data_flags}), Path.cwd()), under=below)
    if given.get("encoder") == "none":
        given["encoder"] = None
    try:
        settings = Settings.model_validate(
            _merged(given, under=_defaults(Settings.model_validate(given), source))
        )
    except ValidationError as error:
        raise SettingsError(_explain(error)) from error
    _check_fit(settings)
    return settings


def choices(settings: Settings, source: Path) -> dict[str, Any]:
    """The settings that are not the defaults of their model: a `config` that gives the same ones again."""
    basis = settings.model_dump(include={"model": True, "fine_tune": True, "data": {"concepts"}})
    defaults = Settings.model_validate(_defaults(Settings.model_validate(basis), source))
    chosen = _changed(settings.model_dump(), defaults.model_dump())
    return chosen | {"model": settings.model, "encoder": settings.encoder}


def _changed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _changed(value, defaults[name]) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if value != defaults[name]
    }


def _defaults(given: Settings, source: Path | None) -> dict[str, Any]:
    """The defaults that depend on other settings."""
    in_words = given.data.concepts is not None
    model = "graph-pcbm" if in_words and "model" not in given.model_fields_set else given.model
    if model not in MODELS:
        raise SettingsError(f"There is no model {quoted(model)}. Choose one of {', '.join(MODELS)}.")
    defaults = {"model": model, **FAMILIES[model.removeprefix("graph-")].defaults}
    # Embeddings don't say which model made them, and a guess of the same width would go unnoticed.
    if any(path and holds_embeddings(path) for path in (source, given.data.concepts)):
        defaults["encoder"] = None
    elif in_words:
        defaults["encoder"] = _CLIP
        if model.endswith("lf-cbm") and "encoder" in given.model_fields_set and _is_blind(given.encoder):
            defaults["clip_encoder"] = _CLIP
    if given.fine_tune:
        defaults |= _FINE_TUNING | (
            {} if "steps" in given.model_fields_set else {"epochs": _FINE_TUNING_EPOCHS}
        )
    return defaults


def _is_blind(encoder: str | None) -> bool:
    """Whether the encoder has no text tower."""
    return encoder is not None and not encoder.startswith("open_clip:")


def _check_fit(settings: Settings) -> None:
    """Refuse settings that contradict each other, before any time goes into encoding."""
    model, name, words = settings.model, settings.layer_name, settings.data.concepts
    label_free = FAMILIES[name].label_free
    needs_tower = words is not None and not holds_embeddings(words)
    contradictions = {
        f"{model} learns from concept labels. With --concepts, choose pcbm, lf-cbm or cdm.": words
        and not label_free,
        f"{model} needs concepts in words. List them in a file, and give --concepts.": (
            label_free and name != "pcbm" and not words
        ),
        "Concepts in words need an open_clip: encoder. Only lf-cbm can imitate it with another.": (
            needs_tower and _is_blind(settings.clip_encoder or settings.encoder)
        ),
        f"{model} scores the features as they are, so flatten must be 0.": label_free and settings.flatten,
        "Only vip has a layer.margin.": settings.layer.margin and name != "vip",
        f"{model} has no concept embeddings for graph.embedding_contrast.": (
            settings.graph.embedding_contrast and not label_free
        ),
        "Only lf-cbm takes a clip_encoder.": settings.clip_encoder and name != "lf-cbm",
        f"{model} reads the pooled features of a frozen encoder.": label_free
        and (settings.fine_tune or settings.spatial),
        "--fine-tune needs the images themselves. Leave out --embeddings.": settings.fine_tune
        and settings.embeddings,
        f"{model} has no graph to take the edges. Choose graph-{name}.": settings.graph.edges
        and not settings.has_graph,
        "graph.edges_only needs a table in graph.edges.": settings.graph.edges_only
        and not settings.graph.edges,
    }
    for message, contradicted in contradictions.items():
        if contradicted:
            raise SettingsError(message)


def without_paths(settings: Settings) -> Settings:
    """The settings, less those that name a file of this machine."""
    cleared: dict[str, Any] = settings.model_dump()
    for *tables, name in _PATHS:
        del (cleared[tables[0]] if tables else cleared)[name]
    return Settings.model_validate(cleared)


def _read(config: StrPath | None) -> dict[str, Any]:
    if config is None:
        return {}
    path = Path(config)
    if not path.is_file():
        if str(config) not in recipes():
            raise SettingsError(
                f"{config} is neither a file nor a recipe. The recipes: {', '.join(recipes())}."
            )
        path = recipes()[str(config)]
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
        return _anchored(tomli.loads(text), path.resolve().parent)
    except (OSError, ValueError) as error:
        raise SettingsError(f"Can't read {path} as TOML: {first_line(error)}.") from error


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a run still finds them from another directory."""
    for *tables, name in _PATHS:
        table = settings.get(tables[0]) if tables else settings
        if isinstance(table, dict) and name in table:
            table[name] = _absolute(table[name], folder)
    return settings


def _absolute(paths: object, folder: Path) -> object:
    """Whatever is not a path, or several, is left for validation to refuse."""
    if isinstance(paths, list | tuple):
        return [_absolute(path, folder) for path in paths]
    return folder / Path(paths).expanduser() if isinstance(paths, str | os.PathLike) else paths


def _merged(over: Mapping[str, Any], under: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(under)
    for name, value in over.items():
        below = merged.get(name, {})
        both_tables = isinstance(value, Mapping) and isinstance(below, Mapping)
        merged[name] = _merged(value, below) if both_tables else value
    return merged


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"The setting {name} can't be {quoted(problem['input'])}: {problem['msg']}."
    known = []
    for table, default in Settings().model_dump().items():
        known += [f"{table}.{key}" for key in default] if isinstance(default, dict) else [table]
    return f"There is no setting {quoted(name)}.{did_you_mean(name, known)}"
