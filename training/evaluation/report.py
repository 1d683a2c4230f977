"""`report.html`: one file that needs no network."""

import base64
import io
import warnings
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gcbm_serve.bundle.manifest import edge_weights
from training.evaluation.figures import draw_calibration, draw_concept_space, draw_curves
from training.evaluation.graph_picture import PICTURED_EDGES, draw_graph
from training.measuring.interventions import DRAWS, Curve
from training.measuring.subject import Subject

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "svg.fonttype": "none",  # The browser's fonts know more scripts than matplotlib's.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def render_report(subject: Subject, metrics: dict[str, Any]) -> str:
    model = subject.model
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        pictures = {
            "curves": _data_url(draw_curves([Curve(**curve) for curve in metrics["policy_curves"]])),
            "calibration": _data_url(draw_calibration(metrics["calibration"])),
            "concept_space": _data_url(draw_concept_space(subject)),
            "graph": _data_url(draw_graph(model)) if model.edges else None,
        }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = lambda fraction: "n/a" if fraction is None else f"{fraction:.2%}"
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text("utf-8"))
    edges = list(edge_weights(model.edges).items())
    return template.render(
        model=model, metrics=metrics, pictures=pictures, edges=edges, pictured=PICTURED_EDGES, draws=DRAWS
    )


def _data_url(figure: Figure) -> str:
    figure.savefig(svg := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
