from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from gcbm_serve.records.concepts import ConceptSchema
from training.data import Dataset
from training.encoders import load_encoder
from training.features.augmentation import Augmenter
from training.search.candidates import SMALL_NETWORK
from training.search.pilot import Pilot
from training.settings.run import CHANGES

SIDE, IMAGES = 32, 200


@pytest.fixture(scope="module")
def encoder():
    return load_encoder(SMALL_NETWORK, SIDE, check=False, shortened=True)


def spots(concept, encoder):
    """Squares and discs on a noisy ground. The one concept is what is named, and the class is the shape."""
    rng, images = np.random.default_rng(0), []
    has, is_square = rng.integers(2, size=(2, IMAGES))
    for present, square in zip(has, is_square, strict=True):
        side, size, light = (
            present if concept == name else rng.integers(2) for name in ("side", "size", "light")
        )
        image = Image.fromarray(rng.integers(20, 40, (4 * SIDE, 4 * SIDE, 3), dtype=np.uint8))
        x, y, radius = 48 + 32 * side, 64, 26 + 4 * size
        draw = ImageDraw.Draw(image)
        (draw.rectangle if square else draw.ellipse)(
            (x - radius, y - radius, x + radius, y + radius), (int(160 + 20 * light),) * 3
        )
        images.append(np.asarray(image.reduce(4)))
    labels = (is_square if concept == "shape" else has)[:, None].astype(np.float32)
    paths, schema = tuple(map(str, range(IMAGES))), ConceptSchema.from_names([concept])
    dataset = Dataset(Path(), paths, ("disc", "square"), is_square, schema, labels, np.full(IMAGES, "train"))
    return Pilot(dataset, encoder), np.stack(images)


@pytest.mark.parametrize(("concept", "change"), [("side", "mirror"), ("size", "zoom"), ("light", "light")])
def test_a_change_is_left_out_only_if_it_spoils_a_label(concept, change, encoder, capsys):
    pilot, pixels = spots(concept, encoder)
    assert pilot.safe_changes(pixels, 0.2, among=[change]) == ()
    assert f"Not {change}, as it seems to spoil {concept}." in capsys.readouterr().err
    pilot, pixels = spots("shape", encoder)
    assert pilot.safe_changes(pixels, 0.2, among=[change]) == (change,)


def test_a_crop_must_be_better_and_lose_nothing(encoder):
    pilot, pixels = spots("side", encoder)
    faint = (np.random.default_rng(0).integers(200, size=pixels.shape) + pixels // 5).astype(np.uint8)
    assert pilot.best_crop(faint, {0.6: pixels}) == 0.6
    assert pilot.best_crop(pixels, {0.6: pixels, 0.5: faint}) is None


@pytest.mark.parametrize("shape", [(16, 16), (12, 20)])
def test_mirrors_and_turns_move_whole_pixels_and_each_change_acts(shape):
    torch.manual_seed(0)
    image = torch.randint(256, (*shape, 3), dtype=torch.uint8)
    batch = image.expand(64, -1, -1, -1)
    turns = [image.rot90(times) for times in range(4) if image.rot90(times).shape == image.shape]
    allowed = {one.numpy().tobytes() for turned in turns for one in (turned, turned.flip(1))}
    found = Augmenter(["mirror", "turn"])(batch).round().byte()
    assert {one.numpy().tobytes() for one in found} == allowed
    assert torch.equal(Augmenter([])(batch), batch.float())
    for change in CHANGES:
        assert (Augmenter([change])(batch) - batch).abs().mean() > 1, change
