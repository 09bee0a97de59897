"""A TOML table whose values are validated on access, so that every error names its file and key."""

import difflib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pushgrasp.core.errors import InputError, create_choice_error

MAX_LENGTH = 10.0
"""Meters. A larger length is reported as a wrong unit."""


class TomlSection:
    """The table `values` at `key_path` in the file `path`. Keys are case-insensitive."""

    def __init__(self, values: Any, path: Path, key_path: str, allowed_keys: Collection[str]) -> None:
        self.path, self.key_path = path, key_path
        if not isinstance(values, dict):
            raise self.make_error("", f"must be a table of {', '.join(allowed_keys)}, got {values!r}")
        self.values: dict[str, Any] = {}
        for raw_key, value in values.items():
            key = raw_key.lower().replace("-", "_")
            if key not in allowed_keys:
                matches = difflib.get_close_matches(key, allowed_keys, n=1)
                hint = f"did you mean {matches[0]}?" if matches else f"the keys are {', '.join(allowed_keys)}"
                raise self.make_error(raw_key, f"unknown key; {hint}")
            if key in self.values:
                raise self.make_error(raw_key, "is given twice")
            self.values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def __getitem__(self, key: str) -> Any:
        if key not in self.values:
            raise self.make_error(key, "is missing")
        return self.values[key]

    def make_error(self, key: str, reason: str) -> InputError:
        """Return an error whose message is the file, the full path of `key`, and `reason`."""
        return InputError(f"{self.path}: {self._join_key(key)}: {reason}")

    @contextmanager
    def prefix_errors(self, key: str) -> Iterator[None]:
        """Prefix the message of an `InputError` with the file and `key`."""
        try:
            yield
        except InputError as error:
            raise self.make_error(key, str(error)) from error

    def get_section(self, key: str, allowed_keys: Collection[str]) -> TomlSection:
        return TomlSection(self[key], self.path, self._join_key(key), allowed_keys)

    def get_sections(self, key: str, allowed_keys: Collection[str], max_count: int) -> list[TomlSection]:
        """Return each [[key]] table, numbered from 1 in messages. A single [key] table is accepted too."""
        tables = self.values.get(key, [])
        tables = tables if isinstance(tables, list) else [tables]
        if len(tables) > max_count:
            raise self.make_error(key, f"the limit is {max_count} tables, got {len(tables)}")
        return [
            TomlSection(values, self.path, f"{key}[{number}]", allowed_keys)
            for number, values in enumerate(tables, 1)
        ]

    def get_string(self, key: str) -> str:
        value = self[key]
        if not isinstance(value, str) or not value.strip() or not value.isprintable():
            raise self.make_error(key, f"must be a non-empty string in quotes, got {value!r}")
        return value.strip()

    def get_choice(self, key: str, choices: Collection[str]) -> Any:
        """Return the lower-case string at `key`, which must be one of `choices`."""
        value = self.get_string(key)
        if value.lower() not in choices:
            raise self.make_error(key, str(create_choice_error(key, value, choices)))
        return value.lower()

    def get_number(self, key: str, low: float, high: float, unit: str) -> float:
        value = self[key]
        if not is_finite_number(value) or not low <= value <= high:
            raise self.make_error(key, f"must be a number from {low:g} to {high:g}, in {unit}, got {value!r}")
        return float(value)

    def get_vector(self, key: str, *component_names: str) -> Any:
        """Return a tuple with one float for each of `component_names`."""
        value, count = self[key], len(component_names)
        if not isinstance(value, list) or len(value) != count or not all(map(is_finite_number, value)):
            layout = ", ".join(component_names)
            raise self.make_error(key, f"must be {count} finite numbers, [{layout}], got {value!r}")
        return tuple(map(float, value))

    def get_lengths(self, key: str, *component_names: str) -> Any:
        """Return `get_vector`'s result, which must be plausible as meters."""
        lengths = self.get_vector(key, *component_names)
        if max(map(abs, lengths)) > MAX_LENGTH:
            raise self.make_error(key, f"{self[key]} looks like millimetres or centimetres; give metres")
        return lengths

    def get_path(self, key: str) -> Path:
        """Return the absolute path at `key`, which is relative to the directory of this file."""
        return (self.path.parent / Path(self.get_string(key).replace("\\", "/")).expanduser()).absolute()

    def read_file[Content](self, key: str, reader: Callable[[Path], Content]) -> Content:
        """Return the result of `reader` for the existing file at `key`."""
        path = self.get_path(key)
        with self.prefix_errors(key):
            if not path.is_file():
                raise InputError(f"there is no file {path}")
            return reader(path)

    def _join_key(self, key: str) -> str:
        return ".".join(filter(None, (self.key_path, key)))


def is_finite_number(value: object) -> bool:
    """Return whether a parsed `value` is an int or float that converts to a finite float."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
