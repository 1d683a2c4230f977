"""A list in a record whose items are made when it is first read."""

from collections import UserList
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import WrapSerializer, WrapValidator

T = TypeVar("T")


class Deferred(UserList[T]):
    def __init__(self, source: Callable[[], Iterable[T]] | Iterable[T]) -> None:
        """A slice or a sum of it passes the items themselves."""
        self._source = source

    @cached_property
    def data(self) -> list[T]:  # type: ignore[override]
        return list(self._source() if callable(self._source) else self._source)

    def __copy__(self) -> "Deferred[T]":
        return Deferred(list(self))


def _kept(value: Any, validate: Callable[[Any], Any]) -> Any:
    return value if type(value) is Deferred else validate(value)


DeferredList = Annotated[list[T], WrapValidator(_kept), WrapSerializer(lambda items, dump: dump(list(items)))]
"""A field that takes a `Deferred` as it is, and is written as a list."""
