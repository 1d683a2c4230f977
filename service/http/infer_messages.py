"""Requests and responses of the Open Inference Protocol (KServe V2), read within the limits."""

import mmap
from contextlib import AsyncExitStack

from pydantic import Field, ValidationError
from starlette.requests import Request
from typing_extensions import Self

from gcbm_serve.errors import first_line, quoted
from gcbm_serve.records.record import Record
from service.http.bodies import IN_MEMORY, MALFORMED, Message, spool_body, too_large, too_many, wrong_type
from service.http.messages import REVIEWER, TRUST, AskedTrust, Reviewer
from service.http.tensors import JSON_LENGTH, Input, Output
from service.intake.refusals import Refusal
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
    reviewer: Reviewer | None = Field(None, description=REVIEWER)
    model_id: str | None = Field(None, description="That of the answer from which a `state` was taken.")


class InferRequest(Message):
    id: str | None = None
    inputs: list[Input] = Field(min_length=1, fail_fast=True)
    outputs: list[Wanted] | None = Field(None, fail_fast=True, description="Left out, every output is given.")
    parameters: RequestParameters | None = None
    _given: dict[str, tuple[Input, memoryview]]

    @property
    def given(self) -> dict[str, tuple[Input, memoryview]]:
        """The inputs by name, each with its bytes, which are none if it is in the JSON."""
        return self._given

    def is_binary(self, wanted: Wanted) -> bool:
        own = wanted.parameters.binary_data if wanted.parameters else None
        return bool(self.parameters and self.parameters.binary_data_output) if own is None else own

    @classmethod
    def has_images(cls, request: Request) -> bool:
        return True

    @classmethod
    async def read(cls, request: Request, limits: Limits, held: AsyncExitStack) -> tuple[Self, int]:
        if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
            raise wrong_type("Send the body uncompressed", encoding)
        upload = await spool_body(request, limits, held)
        if (upload.size or 0) > IN_MEMORY:
            upload.file.flush()
            body = memoryview(mmap.mmap(upload.file.fileno(), 0, access=mmap.ACCESS_READ))
        else:
            body = memoryview(await upload.read())
        at = _json_length(request, body, limits)
        try:
            message = cls.model_validate_json(bytes(body[:at]))
        except ValidationError as error:
            code = MALFORMED if error.errors()[0]["type"] == "json_invalid" else "invalid_request"
            raise Refusal(f"{first_line(error)}.", code) from error
        message._given = _with_bytes(message.inputs, body, at)
        rows = max(tensor.shape[0] for tensor in message.inputs)
        if rows > limits.longest_batch:
            raise too_many(limits)
        return message, rows if cls.has_images(request) else 1


class HeadInferRequest(InferRequest):
    @classmethod
    def has_images(cls, request: Request) -> bool:
        return False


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


def _json_length(request: Request, body: memoryview, limits: Limits) -> int:
    length = request.headers.get(JSON_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 20 and int(length) <= len(body)):
        raise Refusal(f"{JSON_LENGTH} is {quoted(length)}, and the body has {len(body):,} bytes.", MALFORMED)
    if int(length) > limits.max_json_bytes:
        raise too_large("The JSON, unlike binary tensors,", limits, "max_json_bytes")
    return int(length)


def _with_bytes(inputs: list[Input], body: memoryview, at: int) -> dict[str, tuple[Input, memoryview]]:
    """The binary ones follow each other, from `at` on."""
    given = {}
    for tensor in inputs:
        if tensor.name in given:
            raise Refusal(f"The input {quoted(tensor.name)} is given twice.")
        if (tensor.data is None) == (tensor.binary_size is None):
            raise Refusal(f"{quoted(tensor.name)} needs either data or a binary_data_size.")
        size = tensor.binary_size or 0
        given[tensor.name], at = (tensor, body[at : at + size]), at + size
    if at != len(body):
        raise Refusal(
            f"The JSON and its tensors add up to {at:,} bytes, but the body has {len(body):,}.", MALFORMED
        )
    return given
