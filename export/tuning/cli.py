"""`gcbm tune`"""

from pathlib import Path
from typing import Annotated

import typer

from gcbm_serve.system.terminal import notice


def tune(
    run: Annotated[str, typer.Argument(help="A run's folder, or a packaged model's name.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder.")],
    data: Annotated[
        Path | None,
        typer.Argument(help="The data that it was trained on, if that has moved or it is packaged."),
    ] = None,
    max_drop: Annotated[
        float, typer.Option(help="The points of accuracy, before corrections and after, that may be lost.")
    ] = 0.5,
    max_concept_drop: Annotated[
        float | None, typer.Option(help="The same for concept macro F1. By default, --max-drop.")
    ] = None,
    minutes: Annotated[float, typer.Option(help="Start no trial that would end later than this.")] = 20,
    max_images: Annotated[int, typer.Option(help="Judge on at most this many images.")] = 8000,
    int8: Annotated[bool, typer.Option(help="Let a plan use int8, which suits CPUs and TensorRT.")] = True,
    crop: Annotated[bool, typer.Option(help="Let a plan ignore the borders of the image.")] = True,
    reduced_jpeg: Annotated[
        bool | None,
        typer.Option(
            help="Decode large JPEGs at a reduced size. By default, if the data shows that it is safe."
        ),
    ] = None,
    images: Annotated[
        Path | None, typer.Option(help="Where the run's images are. For a run without data, any like them.")
    ] = None,
    embeddings: Annotated[
        Path | None, typer.Option(help="An .npz of the encoder's features for the images, if you have one.")
    ] = None,
    encoder: Annotated[
        str | None, typer.Option(help="The run's encoder, if it has moved or was never named.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing bundle.")] = False,
) -> None:
    """Search for the bundle that is fastest on this CPU, among those that answer as well as the run.

    It tries int8, lower resolutions, and sending only unsure images to the full one. It never reads the test
    split. If nothing passes, it writes the plain export.
    """
    from export.tuning import report
    from export.tuning.tune import tune as search
    from gcbm_serve.bundle.opening import open_bundle

    folder = search(
        run,
        out,
        data=data,
        images=images,
        embeddings=embeddings,
        encoder=encoder,
        max_drop=max_drop,
        max_concept_drop=max_concept_drop,
        minutes=minutes,
        max_images=max_images,
        int8=int8,
        crop=crop,
        reduced_jpeg=reduced_jpeg,
        force=force,
    )
    manifest = open_bundle(folder).manifest
    assert manifest.tuning is not None
    print(report.table(manifest.tuning), report.verdict(manifest.tuning), sep="\n\n")
    if (agreement := manifest.tuning.jpeg_agreement) is not None:
        use = "on" if manifest.preprocessing.reduced_jpeg else "off"
        print(f"Reduced JPEG decoding kept {agreement:.1%} of the large photos' classes, and is {use}.")
    print(f"Wrote the bundle {out}.")
    notice(f"Next: gcbm evaluate {out} --out REPORT, to measure it on the test split")
