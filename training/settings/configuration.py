"""From a recipe or TOML file, and the flags over it, to resolved settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from gcbm_serve.errors import SettingsError, did_you_mean, first_line, quoted
from gcbm_serve.system.storage import StrPath
from gcbm_serve.tables.text import read_lines
from training.settings.data import DataSettings, holds_embeddings
from training.settings.families import MODELS, families, family_of
from training.settings.run import Settings, path_settings

_RECIPES = Path(__file__).parent.with_name("recipes")
WORDS_ENCODER = "hf:google/siglip-base-patch16-224"
_FINE_TUNING = {"batch_size": 32, "feature_noise": 0.0, "flatten": 0, "blend": 0.0, "learning_rate": 1e-3}
_FINE_TUNING_EPOCHS = 15


def recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_RECIPES.glob("*.toml"))}


def resolve_settings(
    config: StrPath | Mapping[str, Any] | None = None,
    source: Path | None = None,
    small_data: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Settings:
    """`flags` go over `config`, which goes over the defaults. A flag that is None is not given.

    `small_data` are defaults that follow the amount of data, and go over the others.
    """
    given = given_settings(config, **flags)
    settings = validated(merged(given, under=_defaults(given, source, small_data or {})))
    _check_fit(settings)
    return settings


def given_settings(config: StrPath | Mapping[str, Any] | None, **flags: Any) -> dict[str, Any]:
    """All that the user chose, as one `config`."""
    flags = {name: value for name, value in flags.items() if value is not None}
    data_flags = {name: flags.pop(name) for name in DataSettings.model_fields if name in flags}
    below = config if isinstance(config, Mapping) else _read(config)
    given = merged(_anchored(merged(flags, {"data": data_flags}), Path.cwd()), under=below)
    return given | ({"encoder": None} if given.get("encoder") == "none" else {})


def data_settings(config: StrPath | None) -> dict[str, Any]:
    """Those that the file sets under `[data]`."""
    return validated(_read(config)).data.model_dump(exclude_unset=True)


def validated(given: Mapping[str, Any]) -> Settings:
    """Each setting by itself, without its model's defaults."""
    try:
        return Settings.model_validate(given)
    except ValidationError as error:
        raise SettingsError(_explain(error)) from error


def choices(settings: Settings, source: Path, small_data: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are not the defaults of their model: a `config` that gives the same ones again."""
    basis = settings.model_dump(include={"model": True, "fine_tune": True, "data": {"concepts"}})
    defaults = Settings.model_validate(_defaults(basis, source, small_data))
    chosen = _changed(settings.model_dump(), defaults.model_dump())
    return chosen | {"model": settings.model, "encoder": settings.encoder}


def _changed(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _changed(value, defaults[name]) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if value != defaults[name]
    }


def _defaults(chosen: dict[str, Any], source: Path | None, small_data: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that depend on the settings that are `chosen`."""
    given = validated(chosen)
    in_words = given.data.concepts is not None
    implied = "pcbm" if in_words else "graph-located" if given.data.says_where else given.model
    model = given.model if "model" in chosen else implied
    if model not in MODELS:
        raise SettingsError(f"There is no model {quoted(model)}. Choose one of {', '.join(MODELS)}.")
    defaults = {"model": model, **family_of(model).defaults}
    # Embeddings don't say which model made them, and a guess of the same width would go unnoticed.
    if any(path and holds_embeddings(path) for path in (source, given.data.concepts)):
        defaults["encoder"] = None
    elif in_words:
        defaults["encoder"] = None if given.embeddings else WORDS_ENCODER
    if in_words:
        defaults["refit_head"] = True
    if given.fine_tune:
        epochs = None if "steps" in chosen else _FINE_TUNING_EPOCHS
        defaults |= {**_FINE_TUNING, "epochs": epochs, **family_of(model).fine_tuning}
    return merged(small_data, under=defaults)


def needs_words() -> str:
    return (
        "Concepts in words need an encoder that knows them: an hf: SigLIP or CLIP, or an open_clip: one. "
        f"Only {families('imitates')} can imitate it with another. Or give an .npz of their embeddings."
    )


def _check_fit(settings: Settings) -> None:
    """Refuse settings that contradict each other, before any time goes into encoding."""
    model, words, graph = settings.model, settings.data.concepts, settings.graph
    family, data = family_of(model), settings.data
    needs_text_tower = words and not (holds_embeddings(words) or family.imitates)
    if words and not family.label_free:
        problem = f"{model} learns from concept labels. With --concepts, choose {families('label_free')}."
    elif family.needs_words and not words:
        problem = f"{model} needs concepts in words. List them in a file, and give --concepts."
    elif (settings.concepts_per_class or settings.refit_head) and not family.label_free:
        problem = f"concepts_per_class and refit_head are for {families('label_free')}."
    elif needs_text_tower and str(settings.encoder).startswith("timm:"):
        problem = needs_words()  # Whether an hf: encoder knows words shows only once it is loaded.
    elif needs_text_tower and not settings.encoder:
        problem = "Words must be embedded by the encoder that made the embeddings. Name it with --encoder."
    elif family.label_free and settings.flatten:
        problem = f"{model} scores the features as they are, so flatten must be 0."
    elif settings.layer.margin and not family.has_margin:
        problem = f"Only {families('has_margin')} has a layer.margin."
    elif graph.embedding_contrast and not family.label_free:
        problem = f"{model} has no concept embeddings for graph.embedding_contrast."
    elif settings.clip_encoder and not family.imitates:
        problem = f"Only {families('imitates')} takes a clip_encoder."
    elif family.label_free and (settings.fine_tune or settings.spatial):
        problem = f"{model} reads the pooled features of a frozen encoder."
    elif settings.data.says_where and not family.locates:
        problem = f"--points and --masks teach {families('locates')}, or its graph twin."
    elif family.locates and not (settings.spatial and settings.pooled_position):
        problem = f"{model} reads spatial features, with their pooled vector."
    elif family.locates and settings.embeddings:
        problem = f"{model} reads the encoder's whole map, so it takes no embeddings."
    elif settings.fine_tune and settings.embeddings:
        problem = "--fine-tune needs the images themselves. Leave out --embeddings."
    elif settings.learn_from_validation and (family.label_free or graph.salient):
        problem = "Label-free models and graph.salient need their validation split held out."
    elif settings.teachers and not settings.fine_tune:
        problem = "teachers are for --fine-tune."
    elif settings.mirror_view and (settings.spatial or settings.embeddings):
        problem = "mirror_view is for a model that reads an encoder's pooled features."
    elif settings.outline and settings.embeddings:
        problem = "--outline needs the images themselves. Leave out --embeddings."
    elif settings.outline and len(data.roi) != 1:
        problem = "--outline shows the model each image's mask. Name their column with --roi."
    elif data.has_cases and (settings.fine_tune or family.label_free or family.locates):
        problem = "Cases need a frozen encoder, and a model that is neither label-free nor located."
    elif data.image_column[1:] and (data.case_column or data.roi):
        problem = "With --case-column or --roi, give each image a row of its own, and one --image-column."
    elif data.fact_columns and (family.label_free or data.class_concepts):
        problem = "--fact-columns go beside concept columns, so with no label-free model or --class-concepts."
    elif settings.crop and settings.fit in ("pad", "squash"):
        problem = f"--fit {settings.fit} keeps the whole image, so it takes no crop."
    elif settings.window and settings.window[0] >= settings.window[1]:
        problem = "--window takes the value that becomes black, and then a higher one for white."
    elif graph.edges and not settings.has_graph:
        problem = f"{model} has no graph to take the edges. Choose graph-{model}."
    elif graph.edges_only and not graph.edges:
        problem = "graph.edges_only needs a table in graph.edges."
    else:
        return
    raise SettingsError(problem)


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
        return dict(_anchored(tomli.loads("".join(read_lines(path))), path.resolve().parent))
    except (OSError, ValueError) as error:
        raise SettingsError(f"Can't read {path} as TOML: {first_line(error)}.") from error


def _anchored(value: Any, folder: Path, paths: Any = None) -> Any:
    """Make paths absolute, so that a run still finds them from another directory.

    Whatever is not a path, or several, is left for validation to refuse.
    """
    paths = path_settings() if paths is None else paths
    if isinstance(value, dict) and isinstance(paths, dict):
        return {name: _anchored(each, folder, paths.get(name, False)) for name, each in value.items()}
    if paths is True and isinstance(value, list | tuple):
        return [_anchored(each, folder, paths) for each in value]
    if paths is True and isinstance(value, str | os.PathLike):
        return folder / Path(value).expanduser()
    return value


def merged(over: Mapping[str, Any], under: Mapping[str, Any]) -> dict[str, Any]:
    both = dict(under)
    for name, value in over.items():
        below = both.get(name, {})
        are_tables = isinstance(value, Mapping) and isinstance(below, Mapping)
        both[name] = merged(value, below) if are_tables else value
    return both


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    name = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] != "extra_forbidden":
        return f"The setting {name} can't be {quoted(problem['input'])}: {problem['msg']}."
    known = []
    for table, default in Settings().model_dump().items():
        known += [f"{table}.{key}" for key in default] if isinstance(default, dict) else [table]
    return f"There is no setting {quoted(name)}.{did_you_mean(name, known)}"
