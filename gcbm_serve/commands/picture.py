"""`gcbm predict --picture`: the image, and the places of the concepts that decided its class."""

from pathlib import Path

from PIL import Image, ImageOps

from gcbm_serve.bundle.manifest import Manifest
from gcbm_serve.errors import OutputError
from gcbm_serve.images.decoding import ImageSource
from gcbm_serve.images.overlay import contact_sheet, spotlight
from gcbm_serve.records.prediction import Prediction
from gcbm_serve.system.storage import atomic_file

_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_SIDE = 336
_GROUPS = 5


def check_picture(file: Path, images: tuple[Path, ...]) -> None:
    if len(images) != 1:
        raise OutputError(f"--picture draws one image, and {len(images)} are given.")
    if file.suffix.lower() not in _SUFFIXES:
        raise OutputError(f"--picture takes a file that ends in {', '.join(_SUFFIXES)}, not {file}.")
    if file.resolve() == images[0].resolve():
        raise OutputError(f"{file} is the image itself. Choose another name for the picture.")


def write_picture(file: Path, source: ImageSource, prediction: Prediction, model: Manifest) -> None:
    """Of the located groups, it shows those that speak most for the class."""
    assert prediction.window is not None
    image, places = model.preprocessing.decode(source), {}
    for place in prediction.locations:
        places[model.question_by_name[place.name]] = place
    members = {at: [prediction.concepts[k] for k in model.positions(model.questions[at])] for at in places}
    pulls = {at: sum(concept.contribution for concept in concepts) for at, concepts in members.items()}
    tiles = [(ImageOps.contain(image, (_SIDE, _SIDE)), f"{prediction.label} ({prediction.confidence:.1%})")]
    for at in sorted(places, key=lambda at: -pulls[at])[:_GROUPS]:
        place, likeliest = places[at], max(members[at], key=lambda concept: concept.probability)
        note = "" if place.taught else ", where the model looked"
        caption = f"{likeliest.name} ({likeliest.probability:.0%})\npull {pulls[at]:+.2f}{note}"
        tiles.append((spotlight(image, place.map, prediction.window, (place.x, place.y), _SIDE), caption))
    with atomic_file(file) as staged:
        contact_sheet(tiles).save(staged, Image.registered_extensions()[file.suffix.lower()])
