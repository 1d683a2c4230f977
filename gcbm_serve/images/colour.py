"""From the colours that a file declares to sRGB, which is what pretrained encoders have seen."""

import io
from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
from PIL import Image, ImageCms

_SRGB_GAMMA = 2.2
_LARGEST_PROFILE = 1 << 22
_PROFILE_MODES = {"1": "L", "L": "L", "LA": "L", "La": "L", "CMYK": "CMYK"}


def to_srgb(image: Image.Image, info: Mapping[Any, Any]) -> Image.Image:
    """By its ICC profile or, in a PNG, its gamma. An image that needs no change is returned as it is."""
    profile, power = info.get("icc_profile"), 1 / (_SRGB_GAMMA * (info.get("gamma") or 1 / _SRGB_GAMMA))
    mode = _PROFILE_MODES.get(image.mode, "RGB")
    if isinstance(profile, bytes) and 0 < len(profile) <= _LARGEST_PROFILE:
        if (transform := _transform(profile, mode)) is None:
            return image
        converted = transform.apply(image if image.mode == mode else image.convert(mode))
    elif "srgb" not in info and abs(power - 1) > 0.05:
        converted = image.convert("RGB").point(lambda level: round(255 * (level / 255) ** power))
    else:
        return image
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    return converted


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged, is for other bands, or is sRGB under some other name."""
    try:
        # Without its cache of the last pixel, threads can share a transform.
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:
        return None
    levels = np.array(list(product(range(0, 256, 51), repeat=len(mode))), np.uint8)
    probe = Image.frombytes(mode, (len(levels), 1), levels.tobytes())
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None
