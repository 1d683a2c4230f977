"""Pretrained image encoders, named `SOURCE:NAME[@REVISION]` or `SOURCE:FOLDER`."""

from importlib import import_module
from pathlib import Path

from gcbm_serve.bundle.manifest import EncoderSpec
from gcbm_serve.errors import EncoderError, first_line, quoted
from gcbm_serve.images.preprocessing import Preprocessing, Size
from training.encoders.base import Built, Encoder, Pretrained, grid_of

__all__ = ["Encoder", "grid_of", "load_encoder", "reload_encoder"]

# Each module has `download(name, revision)` and `build(name, folder, size)`. They are imported on
# demand because each library takes seconds to load.
SOURCES = {
    "hf": "training.encoders.hf",
    "timm": "training.encoders.timm",
    "open_clip": "training.encoders.open_clip",
    "torch": "training.encoders.own",
}


def load_encoder(
    name: str,
    size: Size | None = None,
    crop: float | None = None,
    check: bool = True,
    for_words: bool = False,
    shortened: bool = False,
) -> Encoder:
    """The frozen encoder, at its own resolution or at `size`.

    `for_words`, its pooled vector is in the space of its texts.
    """
    source, _, location = name.partition(":")
    if source not in SOURCES or not location:
        raise EncoderError(
            f"{quoted(name)} is not an encoder. Write {', '.join(f'{s}:NAME' for s in SOURCES)}, "
            "where NAME may be a folder."
        )
    library = import_module(SOURCES[source])
    try:
        folder = Path(location.removeprefix("local-dir:")).expanduser()
        if folder.is_dir():
            location = str(folder.resolve())
            pretrained = Pretrained.local(folder.resolve(), *getattr(library, "WEIGHTS", ()))
        elif folder.is_absolute() or location.startswith((".", "local-dir:")):
            raise FileNotFoundError(f"there is no folder {folder}")
        else:
            location, _, revision = location.partition("@")
            pretrained = library.download(location, revision or None)
        built: Built = library.build(location, pretrained.folder, size)
        encoder = built.encoder.eval().requires_grad_(False)
        projected = for_words and encoder.project()
        shortened = shortened and encoder.shorten()
        if crop:
            encoder.adopt(encoder.preprocessing.with_crop(crop))
        if check:
            built.check()
        else:
            encoder(encoder.blank())
    except Exception as error:  # The hub and three libraries raise errors of every kind.
        cause = first_line(error)
        raise EncoderError(
            f"Can't load the encoder {name}: {cause}{'' if cause.endswith('?') else '.'}"
        ) from error
    encoder.spec = EncoderSpec(
        name=f"{source}:{location}", revision=pretrained.revision, projected=projected, shortened=shortened
    )
    return encoder


def reload_encoder(spec: EncoderSpec, preprocessing: Preprocessing, moved_to: str | None = None) -> Encoder:
    """The very encoder that a run was trained on. `moved_to` names it anew if its folder has moved.

    The run's `preprocessing` holds, whatever the encoder's library would do today.
    """
    pinned = spec.name if spec.is_local else f"{spec.name}@{spec.revision}"
    try:
        how = {"for_words": spec.projected, "shortened": spec.shortened}
        encoder = load_encoder(moved_to or pinned, preprocessing.size, None, check=False, **how)
    except EncoderError as error:
        if spec.is_local and not moved_to:
            raise EncoderError(f"{error} If it has moved, name it with --encoder.") from error
        raise
    if encoder.spec.revision != spec.revision:
        raise EncoderError(
            f"{encoder.spec.name} is not the encoder that the model was trained on: "
            f"its revision is {encoder.spec.revision}, not {spec.revision}."
        )
    encoder.adopt(preprocessing)
    encoder.mirror(spec.mirrored)
    return encoder
