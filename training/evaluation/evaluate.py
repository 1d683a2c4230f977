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

from gcbm_serve.system.storage import StrPath, write_text
from training.evaluation.figures import write_graphml
from training.evaluation.sections import SECTIONS, Subject
from training.measuring.held_out import testing_images
from training.measuring.opened import open_model

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser's fonts know more scripts than matplotlib's.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def evaluate(model: StrPath, out: StrPath | None, **where: Any) -> dict[str, Any]:
    """See `gcbm_serve.evaluate`."""
    opened = open_model(model, **where)
    dataset = testing_images(opened.read(), opened)
    subject = Subject(opened, dataset, opened.answers(dataset))
    metrics = {
        name: value for section in SECTIONS.values() for name, value in section.measure(subject).items()
    }
    if out is not None:
        folder = Path(out).expanduser()
        write_text(folder / "metrics.json", json.dumps(metrics, indent=1, allow_nan=False) + "\n")
        write_text(folder / "report.html", _report(subject, metrics))
        if subject.model.edges:
            write_graphml(subject.model, folder / "graph.graphml")
    return metrics


def _report(subject: Subject, metrics: dict[str, Any]) -> str:
    loader, strict = jinja2.PackageLoader(__package__), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=strict, trim_blocks=True)
    environment.filters["percent"] = lambda fraction: "n/a" if fraction is None else f"{fraction:.2%}"
    environment.filters["data_url"] = _data_url
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        shown = {name: section.show(subject, metrics) for name, section in SECTIONS.items()}
        return environment.get_template("report.html").render(
            model=subject.model, metrics=metrics, sections=shown
        )


def _data_url(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
