"""Looking up values in a parsed calibration file, ignoring letter case and punctuation in keys."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pushgrasp.core.errors import InputError

Document = dict[str, Any]
"""Nested dicts of float arrays and strings. The key "" holds unnamed values, and "#" titles and comments."""
KeyPath = tuple[str, ...]
"""The keys from the root to a value, as the file spells them."""


def normalize_key(name: str) -> str:
    """Return `name` in lower case, without punctuation."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def insert_unique(record: Document, name: str, value: Any) -> None:
    """Set `record[name]`, refusing a conflicting duplicate, which would silently drop a camera."""
    if name in record and str(record[name]) != str(value):
        description = f"{name!r} twice" if name else "two unnamed groups of numbers"
        raise InputError(f"the file gives {description}, as for several cameras or poses: keep only one")
    record[name] = value


def walk_document(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield `value` and each of its descendants, with their key paths."""
    yield key_path, value
    if isinstance(value, dict):
        for name, item in value.items():
            yield from walk_document(item, (*key_path, name))


class Fields:
    """The values of a record. Reading a value marks it, so that callers can detect unread ones.

    A name is a normalized key, with dots between nested keys. If `recursive`, it may match at any depth.
    """

    def __init__(self, record: Document, recursive: bool = False) -> None:
        self._recursive = recursive
        self._values = dict(walk_document(record))
        self._keys = {key_path: tuple(map(normalize_key, key_path)) for key_path in self._values}
        self._read_paths: set[KeyPath] = set()

    def has(self, *names: str) -> bool:
        """Return whether any of `names` is present."""
        return any(self._find_paths(name) for name in names)

    def peek(self, name: str) -> Any:
        """Return the value of `name`, or None, without marking it as read."""
        return next((self._values[key_path] for key_path in self._find_paths(name)), None)

    def read_array(self, *names: str, sizes: tuple[int, ...] = ()) -> np.ndarray:
        """Return the first of `names` that is present. It must be finite, with a size in `sizes` if given."""
        key_paths = next((matches for name in names if (matches := self._find_paths(name))), None)
        if key_paths is None:
            raise InputError(f"the file lacks {names[0]}")
        value, name = self._values[key_paths[0]], ".".join(filter(None, key_paths[0])) or "the content"
        if not isinstance(value, np.ndarray):
            raise InputError(f"{name} is not a number, or rows of numbers of one length: {value!s:.60}")
        if not all(np.array_equal(self._values[key_path], value) for key_path in key_paths[1:]):
            raise InputError(f"{key_paths[0][-1]!r} appears twice, as for several cameras: keep only one")
        if not np.isfinite(value).all():
            raise InputError(f"{name} has a value that is missing or not finite")
        if sizes and value.size not in sizes:
            hint = "; for decimal commas, write 0.5 and not 0,5" if value.size > max(sizes) else ""
            raise InputError(f"{name} has {value.size} numbers, not {' or '.join(map(str, sizes))}{hint}")
        self._read_paths.update(key_paths)
        return value

    def read_number(self, *names: str, default: float | None = None) -> float:
        """Return the first of `names` that is present as a scalar, or else `default`, if given."""
        if default is not None and not self.has(*names):
            return default
        return float(self.read_array(*names, sizes=(1,)).item())

    def get_text(self, name: str) -> str:
        """Return the value of `name` if it is a string, and otherwise ""."""
        value = self.peek(name)
        return value if isinstance(value, str) else ""

    def read_image_shape(self) -> tuple[int, int] | None:
        """Return the image's (rows, columns), if stated."""
        rows = self.read_number("imageheight", "imgheight", "height", "resolutiony", default=0)
        columns = self.read_number("imagewidth", "imgwidth", "width", "resolutionx", default=0)
        return (round(rows), round(columns)) if rows and columns else None

    def iterate_unread(self) -> Iterator[tuple[KeyPath, np.ndarray | str]]:
        """Yield the arrays and strings that have not been read, with their key paths."""
        for key_path, value in self._values.items():
            if key_path not in self._read_paths and not isinstance(value, dict):
                yield key_path, value

    def _find_paths(self, name: str) -> list[KeyPath]:
        """Return the shallowest key paths that match `name`."""
        expected_keys = tuple(name.split("."))
        matches = [
            key_path
            for key_path, keys in self._keys.items()
            if (keys[-len(expected_keys) :] if self._recursive else keys) == expected_keys
            and key_path[-1] != "#"
        ]
        return [key_path for key_path in matches if len(key_path) == min(map(len, matches))]
