"""`gcbm predict`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.backends import BACKENDS
from gcbm_serve.commands.display import show_prediction
from gcbm_serve.commands.picture import check_picture, write_picture
from gcbm_serve.errors import ImageError, SettingsError
from gcbm_serve.images.regions import NO_ROI, Roi
from gcbm_serve.inference.explainer import TOP_CLASSES
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.records.overrides import parse_assignments
from gcbm_serve.system.terminal import notice


def predict(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder or tag, or a packaged model's name.")],
    images: Annotated[list[Path], typer.Argument(help="Image files.", readable=False)],
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Override a concept or group. Repeat for more."),
    ] = None,
    roi: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BOX|MASK",
            help="The part to look at: LEFT,TOP,RIGHT,BOTTOM, or a mask's file. One for all, or one each.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON for each image.")] = False,
    suggest: Annotated[int, typer.Option(min=0, help="Name this many things worth checking.")] = 0,
    top_k: Annotated[int, typer.Option(min=1, help="List this many classes.")] = TOP_CLASSES,
    backend: Annotated[str, typer.Option(help=f"auto, or one of: {', '.join(BACKENDS)}.")] = "auto",
    trust: Annotated[
        str | None,
        typer.Option(help="How reliable the overrides are: 0 to 1, or auto. [default: the bundle's]"),
    ] = None,
    versus: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Say why it is not this class, and what would change that."),
    ] = None,
    locate: Annotated[
        bool, typer.Option("--locate", help="Say where the likely and the strongest concepts were read.")
    ] = False,
    locate_only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="The same for this concept or group. Repeat for more."),
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="OUT.png", help="Draw where the deciding concepts were read.")
    ] = None,
) -> None:
    """Classify images, and show which concepts speak for and against the answer.

    An image that can't be read doesn't stop the others. The exit code is then 1, or 2 if none was read.
    """
    if picture:
        check_picture(picture, images)
    model, places = Predictor.load(bundle, backend), locate_only or locate or picture is not None
    overrides = parse_assignments(assignments or [], model.manifest)
    level, failures = model.manifest.trust_for(trust), 0
    for image, region in zip(images, _one_each(roi or [], len(images), model), strict=True):
        try:
            prediction = model.predict(
                image,
                overrides,
                roi=region,
                suggest=suggest,
                top_k=top_k,
                trust=level,
                versus=versus,
                locate=places,
            )
        except ImageError as error:
            if len(images) == 1:
                raise
            failures += 1
            notice(f"Error: {error}")
            if as_json:
                print(json.dumps({"path": str(image), "error": {"code": error.code, "message": str(error)}}))
            continue
        if picture:
            write_picture(picture, image, prediction, model.manifest)
        if as_json:
            print(json.dumps({"path": str(image), **prediction.model_dump()}), flush=True)
        else:
            show_prediction(str(image), prediction)
    if failures:
        raise typer.Exit(2 if failures == len(images) else 1)


def _one_each(rois: list[str], count: int, model: Predictor) -> Sequence[Roi | None]:
    if len(rois) not in (0, 1, count):
        raise SettingsError(
            f"--roi is given {len(rois)} times for {count} images. Give one for all or one for each, "
            "with commas between a box's numbers."
        )
    if not rois and model.manifest.preprocessing.needs_roi:
        raise SettingsError(NO_ROI.replace("a roi", "--roi"))
    return rois * (count // len(rois)) if rois else [None] * count
