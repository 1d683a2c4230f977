"""Requests and responses of the Open Inference Protocol (KServe V2), read within the limits."""

import mmap
from contextlib import AsyncExitStack
from dataclasses import dataclass

from pydantic import Field, ValidationError
from starlette.requests import Request

from gcbm_serve.errors import first_line, quoted
from gcbm_serve.records.record import Record
from service.http.bodies import IN_MEMORY, spool_body, too_large, too_many
from service.http.messages import TRUST, AskedTrust
from service.http.refusals import InvalidRequest, Malformed, WrongMediaType
from service.http.tensors import JSON_LENGTH, Input, Output
from service.intake.settings import Limits


class OutputParameters(Record):
    binary_data: bool | None = None
    classification: int = Field(0, le=0, description="Not offered: ask for `label` and `class_probs`.")


class Wanted(Record):
    name: str
    parameters: OutputParameters | None = None


class RequestParameters(Record):
    binary_data_output: bool = False
    trust: AskedTrust | None = Field(None, description=f"{TRUST} Left out, it is the model's own.")
    model_id: str | None = Field(None, description="That of the answer from which a `state` was taken.")


class InferRequest(Record):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1, fail_fast=True)
    outputs: list[Wanted] | None = Field(None, fail_fast=True, description="Left out, every output is given.")
    parameters: RequestParameters | None = None

    def is_binary(self, wanted: Wanted) -> bool:
        own = wanted.parameters.binary_data if wanted.parameters else None
        return bool(self.parameters and self.parameters.binary_data_output) if own is None else own


class InferResponse(Record):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: dict[str, str]
    outputs: list[Output]


class TensorMetadata(Record):
    name: str
    datatype: str
    shape: tuple[int, ...]


class ModelMetadata(Record):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


@dataclass(frozen=True)
class Inference:
    request: InferRequest
    inputs: dict[str, tuple[Input, memoryview]]
    """By name, each with its bytes, which are none if it is in the JSON."""


@dataclass(frozen=True)
class InferReader:
    """The `Reader` of an `infer` route."""

    encodes: bool

    def has_images(self, request: Request) -> bool:
        return self.encodes

    async def read(self, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[Inference, int]:
        if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
            raise WrongMediaType(f"Send the body uncompressed, not as {quoted(encoding)}.")
        upload = await spool_body(request, limits, held)
        if (upload.size or 0) > IN_MEMORY:
            upload.file.flush()
            body = memoryview(mmap.mmap(upload.file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            body = memoryview(await upload.read())
        inference = _parse(body, request.headers.get(JSON_LENGTH, str(len(body))), limits)
        rows = max(tensor.shape[0] for tensor in inference.request.inputs)
        if rows > limits.longest_batch:
            raise too_many(limits)
        return inference, rows if self.encodes else 1


def _parse(body: memoryview, json_length: str, limits: Limits) -> Inference:
    if not (json_length.isdecimal() and len(json_length) < 20 and int(json_length) <= len(body)):
        raise Malformed(f"{JSON_LENGTH} is {quoted(json_length)}, and the body has {len(body):,} bytes.")
    if (at := int(json_length)) > limits.max_json_bytes:
        raise too_large("The JSON, unlike binary tensors,", limits, "max_json_bytes")
    try:
        request = InferRequest.model_validate_json(bytes(body[:at]))
    except ValidationError as error:
        kind = Malformed if error.errors()[0]["type"] == "json_invalid" else InvalidRequest
        raise kind(f"{first_line(error)}.") from error
    inputs = {}
    for tensor in request.inputs:
        if tensor.name in inputs:
            raise InvalidRequest(f"The input {quoted(tensor.name)} is given twice.")
        if (tensor.data is None) == (tensor.binary_size is None):
            raise InvalidRequest(f"{quoted(tensor.name)} needs either data or a binary_data_size.")
        size = tensor.binary_size or 0
        inputs[tensor.name], at = (tensor, body[at : at + size]), at + size
    if at != len(body):
        raise Malformed(
            f"The JSON and its binary tensors add up to {at:,} bytes, but the body has {len(body):,}."
        )
    return Inference(request, inputs)
