"""From a recipe or TOML file, and the flags over it, to resolved settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gcbm_serve.errors import SettingsError, did_you_mean, first_line, quoted
from gcbm_serve.storage import StrPath
from training.data.settings import DataSettings
from training.settings import Settings

_RECIPES = Path(__file__).with_name("recipes")
_PATHS = [
    ("embeddings",),
    ("data", "images"),
    ("data", "class_concepts"),
    ("data", "concepts"),
    ("graph", "edges"),
]


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_RECIPES.glob("*.toml"))}


def resolve_settings(config: StrPath | None = None, **flags: Any) -> Settings:
    """`flags` go over `config`, which goes over the model's defaults. A flag that is None is not given."""
    from training.models import FAMILIES, MODELS  # Only now, so that listing the recipes needs no torch.

    flags = {name: value for name, value in flags.items() if value is not None}
    data_flags = {name: flags.pop(name) for name in DataSettings.model_fields if name in flags}
    given = _merged(_anchored(_merged(flags, {"data": data_flags}), Path.cwd()), under=_read(config))
    model = given.get("model", Settings().model)
    if model not in MODELS:
        raise SettingsError(f"There is no model {quoted(model)}. Choose one of {', '.join(MODELS)}.")
    family = FAMILIES[model.removeprefix("graph-")]
    try:
        return Settings.model_validate(_merged(given, under=family.defaults))
    except ValidationError as error:
        raise SettingsError(_explain(error)) from error


def without_paths(settings: Settings) -> Settings:
    """The settings, less those that name a file of this machine."""
    cleared: dict[str, Any] = settings.model_dump()
    for *tables, name in _PATHS:
        (cleared[tables[0]] if tables else cleared)[name] = None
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
        return _anchored(tomllib.loads(text), path.resolve().parent)
    except (OSError, ValueError) as error:
        raise SettingsError(f"Can't read {path} as TOML: {first_line(error)}.") from error


def _anchored(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, so that a run still finds them from another directory."""
    for *tables, name in _PATHS:
        table = settings.get(tables[0]) if tables else settings
        if isinstance(table, dict) and isinstance(table.get(name), str | Path):
            table[name] = folder / Path(table[name]).expanduser()
    return settings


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
