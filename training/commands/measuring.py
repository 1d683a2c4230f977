"""`gcbm evaluate` and `gcbm compare`"""

import json

from gcbm_serve.bundle.results import Figure
from gcbm_serve.commands.display import show_figures
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.training import CompareOptions, EvaluateOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import say


def evaluate(options: EvaluateOptions) -> None:
    """It measures the classes, the concepts, and how much corrections help."""
    metrics = call("evaluate", options)
    shown = metrics.get("cross_validation", metrics)
    say("\n".join(shown["verdict"]))
    if chosen := shown.get("accuracy_after_choosing"):
        say(
            f"Its recipe was chosen on some of these images. Allowing for that, the accuracy is {chosen:.1%}."
        )
    show_figures({name: Figure(**figure) for name, figure in shown["figures"].items()}, "Images")
    if options.out is not None:
        print(f"Wrote metrics.json and report.html in {options.out}.")


def compare(options: CompareOptions, as_json: AsJson = False) -> bool:
    """It compares them on the same test images: classes, concepts, flipped images and schema.

    The exit code is 1 if the new model falls by more than --max-drop, misses a sensitivity, or has lost a
    class or a concept.
    """
    from training.reports.comparison.compare import compare as compare_models
    from training.reports.comparison.display import show_comparison

    result = compare_models(options)
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    else:
        show_comparison(result)
    return result.passed
