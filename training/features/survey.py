"""How a new model reads its images, chosen from the images themselves: their depth and their shape."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import ImageError, SettingsError
from gcbm_serve.images.decoding import deep_samples, image_size
from gcbm_serve.images.preprocessing import Fit, Preprocessing, Size, sides
from gcbm_serve.images.samples import FEWEST_LEVELS, Window
from gcbm_serve.system.terminal import notice
from training.data import Dataset
from training.encoders import Encoder, load_encoder
from training.settings.run import Settings

_HEADERS = 2000  # Images whose header is read.
_DECODED = 200  # Those of more than 8 bits whose values are.
_STRAY_PIXELS = 0.001  # At each end of an image's values: dead and hot pixels.
_STRAY_IMAGES = 0.02  # At each end of the images.
_WELL_FILLED = 0.5  # Data that spans this much of what its files can hold is left as it is.
_NEAR_SQUARE = 1.1  # The longer side over the shorter.


class Survey(NamedTuple):
    settings: Settings
    windows: dict[str, Window]
    fit: Fit | None

    def for_other(self, settings: Settings) -> "Survey":
        """Of the same images."""
        return Survey(settings, self.windows, _whole_or_cropped(settings))

    def encoder(
        self, name: str, size: Size | None = None, crop: float | None = None, shortened: bool = False
    ) -> Encoder:
        for_words = self.settings.data.concepts is not None
        encoder = load_encoder(name, size, crop, for_words=for_words, shortened=shortened)
        encoder.adopt(self.suited(encoder.preprocessing))
        return encoder

    def own_encoder(self, name: str) -> Encoder:
        """The model's, which the settings describe."""
        settings = self.settings
        encoder = self.encoder(name, settings.image_size, settings.crop, settings.drop_last_stage)
        encoder.mirror(settings.mirror_view)
        return encoder

    def suited(self, preprocessing: Preprocessing) -> Preprocessing:
        data = self.settings.data
        margin = self.settings.roi_margin if data.roi else None
        chosen = {"windows": self.windows, "stack": data.stack, "roi_margin": margin}
        chosen |= {"outline": self.settings.outline}
        return preprocessing.with_fit(self.fit).model_copy(update=chosen)


def survey(dataset: Dataset, settings: Settings) -> Survey:
    """Choose, and say so. Embeddings were made before this choice, so with them only the settings count."""
    if settings.embeddings and not settings.window:
        return Survey(settings, {}, settings.fit)
    shuffled = dataset.take(np.random.default_rng(0).permutation(len(dataset)))
    windows = _windows(shuffled, settings)
    fit = settings.fit if settings.embeddings else _fit(shuffled.files(), settings)
    return Survey(settings, windows, fit)


class _Values(NamedTuple):
    """Of one image."""

    inner: Window
    """Its least and greatest, less strays."""
    outer: Window
    span: Window


def _windows(shuffled: Dataset, settings: Settings) -> dict[str, Window]:
    """One for all images of a kind, so that a brighter one stays brighter. No one pixel or image sets it.

    The training images choose. A kind that only the other splits have must be readable too.
    """
    given, is_training = settings.window, shuffled.splits == "train"
    by_kind: dict[str, list[_Values]] = {}
    for rows in (np.flatnonzero(~is_training), np.flatnonzero(is_training)):
        by_kind |= _deep_values(shuffled.take(rows[:_HEADERS]).files(), settings.data.stack)
    if given and not by_kind:
        raise SettingsError(
            "--window is for images of more than 8 bits without a window of their own. None is."
        )
    windows = {}
    for kind, found in sorted(by_kind.items()):
        lows, highs = np.sort([one.inner for one in found], axis=0).T
        (low, high), (least, most) = _inner(lows, highs, _STRAY_IMAGES), found[-1].span
        fills_span = least <= low and high <= most and high - low >= _WELL_FILLED * (most - least)
        if low >= high:  # Nearly all is background, so the few other pixels are no strays.
            low, high = min(one.outer[0] for one in found), max(one.outer[1] for one in found)
        windows[kind] = black, white = given or ((least, most) if fills_span or low >= high else (low, high))
        notice(
            f"Images of {kind} values, mostly from {low:g} to {high:g}, are read through the window "
            f"{black:g} to {white:g}, which the model keeps."
            + ("" if given else " --window LOW HIGH sets another.")
        )
        _check_contrast(found, windows[kind])
    return windows


def _deep_values(files: Sequence[Path], stack: str | None) -> dict[str, list[_Values]]:
    by_kind: dict[str, list[_Values]] = defaultdict(list)
    for file in files:
        with suppress(ImageError):
            if (samples := deep_samples(file, stack)) and (values := np.sort(samples.examined())).size:
                outer = float(values[0]), float(values[-1])
                by_kind[samples.kind].append(
                    _Values(_inner(values, values, _STRAY_PIXELS), outer, samples.span)
                )
        if sum(map(len, by_kind.values())) == _DECODED:
            break
    return by_kind


def _check_contrast(found: Sequence[_Values], window: Window) -> None:
    """The check has reported those of one value already."""
    outer = np.array([one.outer for one in found])
    levels = outer.clip(*window) * 256 / np.ptp(window)
    faint = np.count_nonzero((np.ptp(levels, axis=1) < FEWEST_LEVELS) & (np.ptp(outer, axis=1) > 0))
    said = f"Through the window, {faint:,} of {len(found):,} images examined decode to nearly one colour."
    if faint == len(found) and np.ptp(levels) < FEWEST_LEVELS:
        raise SettingsError(f"{said} Give another with --window LOW HIGH.")
    if faint:
        notice(f"Warning: {said}")


def _inner(lows: NDArray[Any], highs: NDArray[Any], stray_share: float) -> Window:
    """The least of the sorted `lows` and the greatest of the `highs`, less strays: one at least of ten."""
    strays = max(int(stray_share * len(lows)), int(len(lows) >= 10))
    return float(lows[strays]), float(highs[-1 - strays])


def _whole_or_cropped(settings: Settings) -> Fit | None:
    """None is the encoder's own way to crop."""
    return settings.fit or (None if settings.crop else "pad")


def _fit(files: Sequence[Path], settings: Settings) -> Fit | None:
    fit, (width, height) = _whole_or_cropped(settings), sides(settings.image_size or 1)
    is_cropped = fit in (None, "crop")
    if settings.data.roi or width != height:
        kept = "cut to its centre" if is_cropped else f"kept whole (--fit {fit})"
        what = f"region, with a margin of {settings.roi_margin:g}," if settings.data.roi else "image"
        notice(f"Each {what} is {kept}.")
    elif (longest := _longest_ratio(files)) > _NEAR_SQUARE:
        shape = f"Images are up to {longest:.3g} times as long one way as the other"
        loss = f"{1 - 1 / longest:.0%} of the longer side"
        how = "padded to a square" if fit == "pad" else "squashed into a square"
        advice = "" if settings.fit else f" (--fit {fit}). --fit crop would cut off up to {loss}"
        notice(
            f"{shape}. The centre crop cuts off up to {loss}. --fit pad keeps the whole image."
            if is_cropped
            else f"{shape}. Each is kept whole, {how}{advice}."
        )
    elif not is_cropped:
        notice(f"Images are near square. Each is kept whole (--fit {fit}).")
    return fit


def _longest_ratio(files: Sequence[Path]) -> float:
    """Every header is read, unless the first few thousand have shown that not all images are near square."""
    longest = 1.0
    for read, file in enumerate(files):
        if read >= _HEADERS and longest > _NEAR_SQUARE:
            break
        with suppress(ImageError):
            size = image_size(file)
            longest = max(longest, max(size) / min(size))
    return longest
