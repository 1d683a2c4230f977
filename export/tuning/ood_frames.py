"""Out-of-distribution frames, unlike any of the user's, for teaching and testing a student's novelty."""

import numpy as np
from PIL import Image

from gcbm_serve.images.preprocessing import Pixels


def ood_frames(pixels: Pixels, count: int, seed: int) -> Pixels:
    """`[count, H, W, 3]`: flat, noisy or cloudy frames, and some of the real `pixels` in false colours."""
    rng, frames = np.random.default_rng(seed), []
    for number in range(count):
        real = pixels[rng.integers(len(pixels))].astype(np.float32)
        frames.append(_KINDS[number % len(_KINDS)](real, rng).clip(0, 255).astype(np.uint8))
    return np.stack(frames)


Frame = np.typing.NDArray[np.floating]


def _flat(real: Frame, rng: np.random.Generator) -> Frame:
    colour = rng.uniform(0, 255, 3) if rng.random() < 0.5 else np.median(real, (0, 1))
    return np.asarray(rng.normal(colour, rng.choice([0, 4, 20, 70]), real.shape))


def _clouds(real: Frame, rng: np.random.Generator) -> Frame:
    """Blotches of every size, as in a photograph, in colour or grey. Half of them have hard edges."""
    layers = []
    for cells in (2, 4, 8, 16, 32, 64):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        smooth = np.asarray(noise.resize(real.shape[1::-1], Image.Resampling.BICUBIC)) - 128.0
        layers.append(
            (np.sign(smooth) * 40 if rng.random() < 0.3 else smooth) * cells ** -rng.uniform(0, 0.6)
        )
    clouds = np.sum(layers, axis=0)
    return np.asarray(
        rng.uniform(40, 200) + clouds[..., :1] + rng.choice([0, 0.3, 1]) * (clouds - clouds[..., :1])
    )


def _false_colours(real: Frame, rng: np.random.Generator) -> Frame:
    return np.asarray(rng.uniform(40, 200, 3) + (real - real.mean((0, 1))) @ rng.normal(0, 0.8, (3, 3)))


def _palette(real: Frame, rng: np.random.Generator) -> Frame:
    """The image's own colours in shapes that are not its own, so that colour alone doesn't pass."""
    colours = real.reshape(-1, 3)
    ranks = _clouds(real, rng).sum(2).ravel().argsort().argsort()
    return np.asarray(colours[colours.sum(1).argsort()][ranks].reshape(real.shape))


_KINDS = (_flat, _clouds, _false_colours, _clouds, _palette)
