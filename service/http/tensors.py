"""Tensors in the Open Inference Protocol: in JSON, or by Triton's extension as bytes that follow it."""

import base64
import math
import struct
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from gcbm_serve.errors import first_line, quoted
from gcbm_serve.records.record import Record
from service.intake.refusals import Refusal
from service.intake.uploads import Clock, Upload

JSON_LENGTH = "Inference-Header-Content-Length"
BYTES = "BYTES"
DATATYPES = {
    np.dtype(object): BYTES,
    np.dtype(bool): "BOOL",
    np.dtype("u1"): "UINT8",
    np.dtype("<f4"): "FP32",
}

_DTYPES = {name: dtype for dtype, name in DATATYPES.items()}
_LENGTH = struct.Struct("<I")

Count = Annotated[int, Field(ge=0, strict=True)]


class InputParameters(Record):
    binary_data_size: Count | None = None


class Output(Record):
    name: str
    shape: tuple[int, ...]
    datatype: str
    parameters: InputParameters | None = None
    data: list[Any] | None = Field(None, description="Flat or nested. Each element of BYTES is in base64.")


class Input(Output):
    shape: tuple[Count, ...] = Field(min_length=1, max_length=4, fail_fast=True)

    @property
    def binary_size(self) -> int | None:
        return self.parameters.binary_data_size if self.parameters else None


def read_numbers(tensor: Input, binary: memoryview) -> NDArray[Any]:
    dtype = _DTYPES[tensor.datatype]
    try:
        if tensor.data is None:
            return np.frombuffer(binary, dtype).reshape(tensor.shape)
        # Left to choose, NumPy would make every element as long as the longest text among them.
        elements = np.array(tensor.data, object).reshape(tensor.shape)
        are_numbers = set(map(type, elements.ravel())) <= {int, float, bool}
        given = np.array(elements.tolist()) if are_numbers else elements
    except (ValueError, OverflowError) as error:
        raise _misfit(tensor) from error
    if given.dtype.kind not in "iuf":
        raise Refusal(f"{quoted(tensor.name)} must hold numbers only.")
    with np.errstate(all="ignore"):
        values = given.astype(dtype)
    if dtype.kind == "u" and not np.array_equal(values, given):
        raise Refusal(f"{quoted(tensor.name)} must hold whole numbers from 0 to 255.")
    return values


def read_files(tensor: Input, binary: memoryview) -> list[Upload]:
    """The elements of a BYTES tensor. Those of `binary` are not copied."""
    count, files = math.prod(tensor.shape), list[bytes | memoryview]()
    if tensor.data is not None:
        try:
            texts = np.array(tensor.data, object).ravel()
            files += [base64.b64decode("".join(text.split()), validate=True) for text in texts]
        except (ValueError, AttributeError) as error:
            raise Refusal(
                f"In JSON, {quoted(tensor.name)} holds each file in base64 ({first_line(error)}). "
                "This service fetches no URL and opens no path."
            ) from error
    while len(files) < count and len(binary) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(binary)[0]
        if end > len(binary):
            raise _misfit(tensor)
        files.append(binary[_LENGTH.size : end])
        binary = binary[end:]
    if len(files) != count or len(binary):
        raise _misfit(tensor)
    clock = Clock()
    return [Upload(file, clock) for file in files]


def write_tensor(name: str, values: NDArray[Any], binary: bool) -> tuple[Output, bytes]:
    """The tensor's entry in the JSON, and what follows the JSON for it."""
    described = {"name": name, "shape": values.shape, "datatype": DATATYPES[values.dtype]}
    if not binary:
        return Output.model_validate(described | {"data": values.ravel().tolist()}), b""
    if values.dtype == object:
        data = b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values.ravel()))
    else:
        data = values.tobytes()
    return Output.model_validate(described | {"parameters": {"binary_data_size": len(data)}}), data


def _misfit(tensor: Input) -> Refusal:
    return Refusal(
        f"The data of {quoted(tensor.name)} doesn't fill {quoted(list(tensor.shape))} with {tensor.datatype}."
    )
