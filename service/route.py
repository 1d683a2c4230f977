"""`@route`: a BentoML API that answers with a record, or refuses in our format."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, get_type_hints

import bentoml
from pydantic import BaseModel
from starlette.responses import Response

from gcbm_serve.errors import GcbmError
from service.messages import Message
from service.refusals import refuse

Method = Callable[..., Awaitable[BaseModel]]


def route(message: type[Message]) -> Callable[[Method], Any]:
    """The method takes the fields of `message`, and its return type is the route's response."""

    def decorate(method: Method) -> Any:
        @wraps(method)
        async def respond(*args: object, **fields: object) -> Response:
            try:
                record = await method(*args, **fields)
            except GcbmError as error:  # Raised to BentoML, it would be a 500.
                return refuse(error)
            return Response(record.model_dump_json(), media_type="application/json")

        return bentoml.api(input_spec=message, output_spec=response_record(method))(respond)

    return decorate


def response_record(method: Callable[..., Any]) -> Any:
    return get_type_hints(method)["return"]
