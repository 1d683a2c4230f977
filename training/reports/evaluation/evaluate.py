"""From a model and test data to `metrics.json` and `report.html`, one file that needs no network."""

import base64
import io
import json
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from pydantic_core import to_jsonable_python

from gcbm_serve.bundle.manifest import edge_weights
from gcbm_serve.options.training import EvaluateOptions
from gcbm_serve.system.storage import write_text
from gcbm_serve.tables.suspects import METRICS_FILE, SUSPECTS_FILE
from gcbm_serve.tables.writing import path_from
from training.metrics.interventions import DRAWS
from training.reports.evaluation import figures
from training.reports.evaluation.gallery import gallery
from training.reports.evaluation.named_images import (
    pictured,
    pictured_copies,
    write_copies,
    write_predictions,
    write_suspects,
)
from training.reports.evaluation.sections import SECTIONS
from training.reports.evaluation.subject import Subject, cross_validated, tested
from training.runs.opened import OpenedModel, open_model

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser's fonts know more scripts than matplotlib's.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Measure a model, write the report if it is asked for, and return the content of `metrics.json`."""
    reading = options.images, options.embeddings, options.encoder, options.config
    opened = open_model(options.model, options.data, *reading)
    folds, by = options.folds, options.by
    folded = None if folds is None else cross_validated(opened, folds, by)
    # Cross-validation is just what a run without a test split is for.
    untested = opened.run is not None and not opened.run.index.split_sizes["test"]
    subject = folded if folded and untested else tested(opened, by)
    metrics = shown = _measured(subject)
    if folded:
        shown = metrics if folded is subject else _measured(folded)
        metrics = metrics | {"cross_validation": shown | {"folds": folds} | _after_choosing(opened, shown)}
    content: dict[str, Any] = to_jsonable_python(metrics)
    if options.out is not None:
        folder = Path(options.out)
        source = Path(options.model).expanduser()
        content["model"] = path_from(folder / METRICS_FILE, source) if source.is_dir() else opened.name
        write_text(folder / METRICS_FILE, json.dumps(content, indent=1, allow_nan=False) + "\n")
        write_text(folder / "report.html", _report(folded or subject, shown, metrics))
        write_predictions(folded or subject, folder / "predictions.csv")
        write_suspects(folded or subject, folder / SUSPECTS_FILE)
        write_copies(folded or subject, folder / "copies.csv")
        if subject.model.edges:
            figures.write_graphml(subject.model, folder / "graph.graphml")
    return content


def _after_choosing(opened: OpenedModel, figures: dict[str, Any]) -> dict[str, float]:
    """A search chose the recipe on some of these images."""
    search = opened.run and opened.run.index.search
    return {"accuracy_after_choosing": figures["class_accuracy"] - search.optimism} if search else {}


def _measured(subject: Subject) -> dict[str, Any]:
    return {name: value for measure in SECTIONS.values() for name, value in measure(subject).items()}


def _report(subject: Subject, metrics: dict[str, Any], whole: dict[str, Any]) -> str:
    loader, strict = jinja2.PackageLoader(__package__), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True)
    environment.filters["percent"] = lambda fraction: "n/a" if fraction is None else f"{fraction:.2%}"
    environment.filters["rough"] = lambda fraction: "n/a" if fraction is None else f"{fraction:.1%}"
    environment.filters["data_url"] = _data_url
    environment.globals.update(
        sections=SECTIONS, figures=figures, gallery=gallery, draws=DRAWS, edge_weights=edge_weights
    )
    environment.globals.update(pictured=pictured, pictured_copies=pictured_copies)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return environment.get_template("report.html").render(
            subject=subject, model=subject.model, metrics=metrics, whole=whole
        )


def _data_url(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
