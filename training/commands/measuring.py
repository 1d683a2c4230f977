"""`gcbm evaluate` and `gcbm compare`"""

import json

from gcbm_serve.commands.display import show_metrics
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.options.training import CompareOptions, EvaluateOptions
from gcbm_serve.system.entry_points import call
from gcbm_serve.system.terminal import say


def evaluate(options: EvaluateOptions) -> None:
    """It measures the classes, the concepts, and how much corrections help."""
    metrics = call("evaluate", options)
    shown = metrics.get("cross_validation", metrics)
    say("\n".join(shown["verdict"]))
    written = "" if options.out is None else f"Wrote metrics.json and report.html in {options.out}. "
    print(f"{written}On {shown['images']:,} images:")
    show_metrics(shown)


def compare(options: CompareOptions, as_json: AsJson = False) -> bool:
    """It compares them on the same test images: classes, concepts, flipped images and schema.

    The exit code is 1 if the new model falls by more than --max-drop, or misses a --sensitivity.
    """
    from training.reports.comparison.compare import compare as compare_models
    from training.reports.comparison.display import show_comparison

    result = compare_models(options)
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    else:
        show_comparison(result)
    return result.passed
