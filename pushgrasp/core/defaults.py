"""Distinguish a setting that was left at its default from one that was given the same value.

`Settings(config=path, seed=0)` must override the seed in the file, and `Settings(config=path)` must not. A
marked default compares equal to its plain value, and keeps its mark through `dataclasses.replace`.
"""

from collections.abc import Iterable
from typing import Any, cast


class _DefaultInt(int):
    pass


class _DefaultStr(str):
    pass


class _DefaultTuple(tuple):
    pass


_MARKED_TYPES: dict[type, type] = {int: _DefaultInt, str: _DefaultStr, tuple: _DefaultTuple}


def mark_default[Value: int | str | tuple](value: Value) -> Value:
    """Return an equal copy of `value`, for use as the default of a dataclass field."""
    return cast("Value", _MARKED_TYPES[type(value)](value))


def get_explicit_values(settings: object, names: Iterable[str]) -> dict[str, Any]:
    """Return the fields `names` of `settings` that are neither None nor a marked default."""
    values = {name: getattr(settings, name) for name in names}
    return {
        name: value
        for name, value in values.items()
        if value is not None and type(value) not in _MARKED_TYPES.values()
    }
