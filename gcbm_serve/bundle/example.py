"""A bundle's test image and the outputs that it must give, by which any deployment can be checked."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gcbm_serve.bundle.artifacts import BUNDLE, EXAMPLE_FOLDER
from gcbm_serve.bundle.manifest import ModelDescription
from gcbm_serve.bundle.tensors import AnswerTensors
from gcbm_serve.errors import first_line
from gcbm_serve.images.preprocessing import Pixels, Preprocessing, sides
from gcbm_serve.records.contract import MODEL_OUTPUTS, Outputs
from gcbm_serve.records.record import Record
from gcbm_serve.system.storage import atomic_file, write_text

IMAGE_FILE = f"{EXAMPLE_FOLDER}/image.png"
EXPECTED_FILE = f"{EXAMPLE_FOLDER}/expected.json"
TOLERANCE = 0.02
"""Of a concept's probability, in fp32 and fp16."""


class Expected(Record):
    """`expected.json`"""

    pixels_sha256: str
    """Of the bytes of `pixels`, which tells a fault in preprocessing from one in the runtime."""
    outputs: dict[str, Any]
    """By name, without the batch axis."""


class Example(NamedTuple):
    image: Image.Image
    pixels_sha256: str
    outputs: Outputs
    """Of `model.onnx`. No calibration changes its state, its logits or its concepts."""

    def write(self, bundle: Path, model: ModelDescription, answer: Outputs) -> None:
        """`answer` is what the model's rule now makes of the outputs."""
        tensors = AnswerTensors(model)(answer)
        outputs = {name: row.tolist()[0] for name, row in tensors.items()}
        expected = Expected(pixels_sha256=self.pixels_sha256, outputs=outputs)
        write_text(bundle / EXPECTED_FILE, expected.model_dump_json(indent=1) + "\n")
        with atomic_file(bundle / IMAGE_FILE) as staged:
            self.image.save(staged, "PNG")


def draw_image(preprocessing: Preprocessing) -> Image.Image:
    """None of the user's data. It is wide, lopsided and finely striped, so that a wrong resize shows."""
    across, down = sides(preprocessing.resize)
    y, x = np.indices((down * 13 // 10 | 1, across * 17 // 10 | 1))
    height, width = x.shape
    disc = np.hypot(x - 0.42 * width, y - 0.4 * height) < 0.27 * height
    stripes = np.where(y > 0.7 * height, x % 3 == 0, (x > 0.66 * width) & (y % 5 < 2))
    channels = (np.where(disc, 230, 160 * x // width), 60 + 160 * y // height, np.where(stripes, 255, 30))
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


def digest(pixels: Pixels) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def read_example(bundle: Path) -> Example | None:
    """None for a bundle that has no test image."""
    if not (bundle / EXPECTED_FILE).is_file():
        return None
    try:
        expected = Expected.model_validate_json((bundle / EXPECTED_FILE).read_bytes())
        outputs = Outputs.of({name: np.array([expected.outputs[name]], np.float32) for name in MODEL_OUTPUTS})
        with Image.open(bundle / IMAGE_FILE) as image:
            return Example(image.copy(), expected.pixels_sha256, outputs)
    except (OSError, LookupError, ValueError, TypeError) as error:
        raise BUNDLE.damaged(bundle, f"its test image can't be read ({first_line(error)})") from error
