"""The `state` token, which lets any replica of a model answer a correction without the image.

A token is `v1.MODEL_ID.PAYLOAD`. The payload is URL-safe base64 of the state as little-endian float32,
followed by its CRC-32. That of an image of nearly one colour is `v1.MODEL_ID.blank.PAYLOAD`.
"""

import base64
import re
import zlib

import numpy as np
from numpy.typing import NDArray

from gcbm_serve.errors import ModelMismatchError, StateError
from gcbm_serve.records.contract import Outputs

_VERSION = 1
_BLANK = ".blank."
_TOKEN = re.compile(r"v(\d{1,4})\.([0-9a-f]{1,64})\.(?:blank\.)?([A-Za-z0-9_=-]+)", re.ASCII)


def encode_state(state: NDArray[np.float32], model_id: str, blank: bool = False) -> str:
    values = state.astype("<f4").tobytes()
    payload = base64.urlsafe_b64encode(values + _checksum(values)).decode()
    return f"v{_VERSION}.{model_id}{_BLANK if blank else '.'}{payload}"


def encode_states(outputs: Outputs, model_id: str) -> list[str]:
    rows = zip(outputs.state, outputs.blanks(), strict=True)
    return [encode_state(state, model_id, blank) for state, blank in rows]


def is_of_blank(token: str) -> bool:
    return _BLANK in token


def model_of(token: str) -> str:
    """The id of the model that gave it out. Blank if it is no state."""
    parts = _TOKEN.fullmatch(token) if isinstance(token, str) else None
    return parts[2] if parts else ""


def decode_state(token: str, model_id: str, size: int) -> NDArray[np.float32]:
    """The `[size]` values in a token that the model `model_id` gave out."""
    parts = _TOKEN.fullmatch(token) if isinstance(token, str) else None
    if parts is None:
        raise StateError("This is not a state. Pass the `state` of an earlier prediction, unchanged.")
    version, maker, payload = parts.groups()
    if int(version) != _VERSION:
        raise StateError(f"This state has format {version}, not {_VERSION}. Predict the image again.")
    if maker != model_id:
        raise ModelMismatchError(
            f"This state comes from another model ({maker}, not {model_id}). Predict the image again."
        )
    try:
        data = base64.urlsafe_b64decode(payload)
    except ValueError:
        data = b""
    values, checksum = data[:-4], data[-4:]
    if len(values) != 4 * size or checksum != _checksum(values):
        raise StateError("This state is damaged or cut short. Predict the image again.")
    return np.frombuffer(values, "<f4").astype(np.float32)


def _checksum(values: bytes) -> bytes:
    return zlib.crc32(values).to_bytes(4, "little")
