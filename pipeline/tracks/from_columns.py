"""Making thousands of answers or visits from arrays."""

from collections import deque
from collections.abc import Iterable
from dataclasses import MISSING, fields
from itertools import repeat
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T", bound="DataclassInstance")


def from_columns(cls: type[T], count: int, **columns: Iterable[object]) -> list[T]:
    """`count` instances of a frozen dataclass with slots. A field with no column gets its default.

    Filling a slot of all of them at a time is several times as fast as calling the class.
    """
    made = list(map(object.__new__, repeat(cls, count)))
    for field in fields(cls):
        if field.name in columns:
            values = columns.pop(field.name)
        elif field.default_factory is not MISSING:
            values = [field.default_factory() for _ in made]
        elif field.default is not MISSING:
            values = repeat(field.default)
        else:
            raise TypeError(f"{cls.__name__} needs the column {field.name!r}.")
        deque(map(getattr(cls, field.name).__set__, made, values), maxlen=0)
    if columns:
        raise TypeError(f"{cls.__name__} has no field {min(columns)!r}.")
    return made
