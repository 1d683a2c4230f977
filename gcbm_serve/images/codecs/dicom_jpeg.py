"""A plugin through which pydicom decodes JPEG, JPEG-LS and JPEG 2000 with imagecodecs.

Of its own plugins, pylibjpeg-libjpeg is under the GPL, and GDCM lacks 12-bit JPEG and aborts the process on
some damaged files.
"""

from functools import cache
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import Decoder, DecodeRunner

_END = b"\xff\xd9"


@cache
def decoder(syntax: uid.UID) -> Decoder:
    """One of our own, so that an image's pixels don't depend on what else is installed."""
    own = Decoder(syntax)
    own.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
    return own


def is_available(_syntax: str) -> bool:
    """pydicom asks each plugin."""
    return True


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if _END not in frame.rstrip(b"\0")[-8:]:  # libjpeg would make up the rest.
        raise ValueError("its pixels are cut short")
    # A frame that is larger than declared fails before it is decoded.
    samples = runner.rows * runner.columns * runner.samples_per_pixel
    room: Any = bytearray(samples * runner.pixel_dtype.itemsize)
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame, out=room)
    elif runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(frame, out=room)
    else:  # The dataset knows the colours better than libjpeg can guess them, so pydicom converts them.
        same = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=same, outcolorspace=same, out=room)
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("its pixels are not of the size that it declares")
    runner.set_option("planar_configuration", 0)
    return bytes(values.astype(runner.pixel_dtype, copy=False).tobytes())
