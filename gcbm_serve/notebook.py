"""For a notebook: frames in place of tables, predictions as a frame, and results that draw themselves."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import PosixPath, WindowsPath
from typing import TYPE_CHECKING, Any, Literal

from gcbm_serve.bundle.artifacts import RUN
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.results import Figure
from gcbm_serve.errors import SettingsError, quoted
from gcbm_serve.records.drawing import Cell, drawn
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.tables.frames import embeddings_file, frame_file, is_frame

_Path = PosixPath if TYPE_CHECKING or os.name != "nt" else WindowsPath
_OF_AN_ANSWER = ("label", "confidence", "needs_review", "review_reason", "novelty")


class RunFolder(_Path):  # type: ignore[valid-type,misc]
    """A path that draws the run in it."""

    def _repr_html_(self) -> str | None:
        if not RUN.holds(self):
            return None
        run = RUN.read_index(self, ModelDescription)
        about = f"{run.model}, with {len(run.classes)} classes and {len(run.concepts)} concepts."
        figures = run.results.figures if run.results else {}
        return drawn(str(self), [about, *map(str, run.rules)], _figures(figures))


class Report(dict[str, Any]):
    """The content of `metrics.json`."""

    def _repr_html_(self) -> str:
        shown = self.get("cross_validation", self)
        figures = {name: Figure(**figure) for name, figure in shown["figures"].items()}
        classes = [
            (one["name"], f"{one['images']:,}", one["sensitivity"])
            for one in shown["per_class"]
            if one["images"]
        ]
        per_class = ("Class", "Images", "Sensitivity"), classes
        return drawn(f"Model {self['model_id']}", shown["verdict"], _figures(figures), per_class)


def _figures(figures: Mapping[str, Figure]) -> tuple[Sequence[str], Iterable[Sequence[Cell]]]:
    rows = ((name, one.value, *one.cells()[1:]) for name, one in figures.items())
    return ("Metric", "Value", "95% interval", "Images"), rows


def to_frame(
    predictions: Prediction | Iterable[Prediction],
    by: Literal["image", "concept"] = "image",
    library: Literal["pandas", "polars"] = "pandas",
) -> Any:
    """A row for each image, with a column for each concept. `by="concept"` gives a row for each of those."""
    if by not in ("image", "concept") or library not in ("pandas", "polars"):
        raise SettingsError(
            f"to_frame goes by image or concept, in pandas or polars, not {quoted((by, library))}."
        )
    rows: list[dict[str, Any]] = []
    for number, one in enumerate([predictions] if isinstance(predictions, Prediction) else predictions):
        answer = {name: getattr(one, name) for name in _OF_AN_ANSWER}
        if by == "image":
            rows.append(
                answer | {"concept_" * (c.name in answer) + c.name: c.probability for c in one.concepts}
            )
        else:
            each = ({"concept": c.name} | c.model_dump(exclude={"name"}) for c in one.concepts)
            rows += [{"image": number, "label": one.label} | concept for concept in each]
    return import_module(library).DataFrame(
        {name: [row[name] for row in rows] for name in next(iter(rows), ())}
    )


def as_files(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A function's arguments, with a file in place of each frame and of embeddings that are in memory."""
    embeddings = arguments.get("embeddings")
    is_in_memory = embeddings is not None and not isinstance(embeddings, str | os.PathLike)

    def stored(value: Any, name: str) -> Any:
        if isinstance(value, list | tuple):
            return [stored(one, name) for one in value] if any(map(is_frame, value)) else value
        return frame_file(value, numbered=is_in_memory and name == "data") if is_frame(value) else value

    files = {
        name: value if name == "embeddings" else stored(value, name) for name, value in arguments.items()
    }
    if is_in_memory:
        column = files.get("image_column")
        files["embeddings"] = embeddings_file(
            embeddings, files.get("data"), column if isinstance(column, str) else None
        )
    return files
