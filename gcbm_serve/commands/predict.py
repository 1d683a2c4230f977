"""`gcbm predict`"""

import json
from collections.abc import Sequence
from functools import partial

from gcbm_serve.commands.display import show_prediction
from gcbm_serve.commands.flags import AsJson
from gcbm_serve.commands.picture import check_picture, write_picture
from gcbm_serve.errors import ImageError, SettingsError
from gcbm_serve.images.regions import NO_ROI, Roi
from gcbm_serve.inference.predictor import Predictor
from gcbm_serve.options.runtime import PredictOptions
from gcbm_serve.records.overrides import parse_assignments
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.system.terminal import notice


def predict(options: PredictOptions, as_json: AsJson = False) -> bool:
    """It shows which concepts speak for and against the answer. --json prints one line for each image.

    An image that can't be read doesn't stop the others. The exit code is then 1, or 2 if none was read.
    """
    images, picture = options.images, options.picture
    if picture:
        check_picture(picture, images)
    model = Predictor.load(options.bundle, options.backend)
    answer = partial(
        model.predict,
        overrides=parse_assignments(options.set, model.manifest),
        box_format=options.box_format,
        suggest=options.suggest,
        top_k=options.top_k,
        trust=model.manifest.trust_for(options.trust),
        reviewer=options.reviewer,
        versus=options.versus,
        similar=options.similar,
        locate=options.locate_only or options.locate or picture is not None,
    )
    failures, regions = 0, _one_each(options.roi, len(images), model)
    if options.case:
        _show(", ".join(map(str, images)), answer(images, roi=regions), as_json)
        return True
    for image, region in zip(images, regions, strict=True):
        try:
            prediction = answer(image, roi=region)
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
        _show(str(image), prediction, as_json)
    if failures == len(images):
        raise ImageError(f"None of the {failures} images could be read.")
    return not failures


def _show(path: str, prediction: Prediction, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"path": path, **prediction.model_dump()}), flush=True)
    else:
        show_prediction(path, prediction)


def _one_each(rois: tuple[str, ...], count: int, model: Predictor) -> Sequence[Roi | None]:
    if len(rois) not in (0, 1, count):
        raise SettingsError(
            f"--roi is given {len(rois)} times for {count} images. Give one for all or one for each, "
            "with commas between a box's numbers."
        )
    if not rois and model.manifest.preprocessing.needs_roi:
        raise SettingsError(NO_ROI.replace("a roi", "--roi"))
    return rois * (count // len(rois)) if rois else [None] * count
