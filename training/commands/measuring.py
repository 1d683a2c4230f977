"""`gcbm evaluate` and `gcbm compare`"""

import json

import typer

from gcbm_serve.commands.display import show_metrics
from gcbm_serve.commands.flags import from_record
from gcbm_serve.options.training import CompareOptions, EvaluateOptions
from gcbm_serve.system.terminal import say
from training.commands import AsJson


@from_record(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> None:
    from training.reports.evaluation.evaluate import evaluate as evaluate_model

    metrics = evaluate_model(options)
    shown = metrics.get("cross_validation", metrics)
    say("\n".join(shown["verdict"]))
    written = "" if options.out is None else f"Wrote metrics.json and report.html in {options.out}. "
    print(f"{written}On {shown['images']:,} images:")
    show_metrics(shown)


@from_record(CompareOptions)
def compare(options: CompareOptions, as_json: AsJson = False) -> None:
    from training.reports.comparison.compare import compare as compare_models
    from training.reports.comparison.display import show_comparison
    from training.reports.comparison.result import Comparison

    result = Comparison.model_validate(compare_models(**vars(options)))
    if as_json:
        print(json.dumps(result.model_dump(mode="json")))
    else:
        show_comparison(result)
    if not result.passed:
        raise typer.Exit(1)
