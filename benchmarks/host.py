"""`python -m benchmarks.host [BUNDLE]`: whether the host could feed a GPU, with an encoder that is free.

What can't be spread over cores is at most the processor time of the calling process, with all its threads,
since the decoders are processes of their own. That is what is counted.
"""

import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.checks import Check, conclude
from benchmarks.photos import draw_photos
from gcbm_serve import Predictor, score
from gcbm_serve.backends import BACKENDS, Listed
from gcbm_serve.backends.cpu import CpuBackend
from gcbm_serve.bundle.example import draw_image
from gcbm_serve.bundle.opening import Bundle
from gcbm_serve.images.preprocessing import Pixels
from gcbm_serve.records.contract import Floats, Outputs
from gcbm_serve.records.trust import Trust
from gcbm_serve.system.processes import usable_cores
from gcbm_serve.system.terminal import stderr

_MOST_MS = 0.2
_LARGE_SIZE = (4000, 3000)


class FreeBackend:
    """It gives every image the test image's outputs, in batches of a GPU's size."""

    name, batch_size = "free", 16

    def __init__(self, bundle: Bundle, threads: int | None = None) -> None:
        preprocessing = bundle.manifest.preprocessing
        self._outputs = CpuBackend(bundle).run(preprocessing(draw_image(preprocessing))[None])

    def run(self, pixels: Pixels, override: Floats | None = None, trust: Trust = 1) -> Outputs:
        return self._outputs.take(np.zeros(len(pixels), np.intp))


def main(
    bundle: Annotated[str, typer.Argument(help="A bundle, or a packaged model's name.")] = "birds",
    images: Annotated[int, typer.Option(min=256, help="How many small photos.")] = 4096,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    stderr.quiet, BACKENDS[FreeBackend.name] = True, Listed(f"{__name__}:FreeBackend")
    model = Predictor.load(bundle, FreeBackend.name)
    whole = model.manifest.preprocessing.whole
    with TemporaryDirectory() as scratch:
        small = _written(Path(scratch, "small"), draw_photos(), images)
        large = _written(Path(scratch, "large"), [_enlarged(small[0])], 32)

        def job(photos: list[Path]) -> None:
            out = Path(scratch, "scores")
            score(
                bundle,
                photos[0].parent,
                out,
                backend=FreeBackend.name,
                roi=(str(whole),) if whole else (),
                force=True,
            )

        few = _written(Path(scratch, "few"), draw_photos(), 32)
        contenders: dict[str, Callable[[list[Path]], object]] = {
            "predict, one by one": lambda photos: [model.predict(one, roi=whole) for one in photos[:256]],
            "predict_batch": lambda photos: model.predict_batch(photos, roi=whole),
            "predict_batch, reading every concept": lambda photos: [
                one.concepts[0] for one in model.predict_batch(photos, roi=whole)
            ],
            "gcbm score": job,
        }
        print(f"| {usable_cores()} cores | Small photos/s | Not spread, ms an image | 12 MP photos/s |")
        print("|---" * 4 + "|")
        serial = {}
        for name, work in contenders.items():
            photos = small[:256] if "one by one" in name else small
            rate, serial[name] = map(
                median, zip(*(_marginal(work, few, photos) for _ in range(rounds)), strict=True)
            )
            print(
                f"| {name} | {rate:.0f} | {serial[name]:.3f} | {len(large) / _seconds(work, large)[0]:.1f} |"
            )
    checked = ("predict_batch", "gcbm score")
    conclude(
        [Check(f"{name}: ms an image that can't be spread", serial[name], "<=", _MOST_MS) for name in checked]
    )


def _marginal(work: Callable[[list[Path]], object], few: list[Path], many: list[Path]) -> tuple[float, float]:
    """Images a second, and this process's milliseconds for each. A call's fixed cost is taken off."""
    wall, own = np.subtract(_seconds(work, many), _seconds(work, few)) / (len(many) - len(few))
    return 1 / wall, 1000 * own


def _seconds(work: Callable[[list[Path]], object], photos: list[Path]) -> tuple[float, float]:
    wall, own = time.perf_counter(), time.process_time()
    work(photos)
    return time.perf_counter() - wall, time.process_time() - own


def _written(folder: Path, contents: list[bytes], count: int) -> list[Path]:
    folder.mkdir()
    for number, content in zip(range(count), cycle(contents)):
        (folder / f"{number:06}.jpg").write_bytes(content)
    return sorted(folder.iterdir())


def _enlarged(photo: Path) -> bytes:
    Image.open(photo).resize(_LARGE_SIZE).save(large := photo.parent.with_name("large.jpg"), quality=92)
    return large.read_bytes()


if __name__ == "__main__":
    typer.run(main)
