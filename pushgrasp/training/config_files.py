"""Read the file of `train --config`: TOML, or the settings.json of an earlier run."""

import difflib
import json
import tomllib
from collections.abc import Container, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pushgrasp.cells.loading import CELLS
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.storage.migrations import migrate_record
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import read_settings
from pushgrasp.training.limits import TABLE_RANGES, check_ranges
from pushgrasp.training.settings import Settings

FORMAT_VERSION = 2
MAX_FILE_BYTES = 2**20
TABLE_NAMES = ("agent", "schedule", "exploration", "rewards", "scenes", "randomisation", "paper")
_PATH_OPTIONS: dict[str, Container[str]] = {
    "cell": CELLS,
    "gripper": GRIPPERS,
    "init": ("shipped",),
    "objects": (),
    "meshes": (),
    "data": (),
}
"""The options that hold paths, each with the built-in names that are never read as a path."""

Tables = dict[str, Any]
"""Nested values for the `TABLE_NAMES` of a training config."""


def is_run_settings(path: Path) -> bool:
    """Return whether `path` is a run directory or a settings.json, whose tables hold every resolved value."""
    return path.is_dir() or path.suffix.lower() == ".json"


def read_config(path: Path) -> tuple[Settings, Tables]:
    """Return the options and the tables in the file at `path`, with the current keys."""
    if path.stat().st_size > MAX_FILE_BYTES and path.is_file():
        raise InputError(f"{path}: a config file may have at most {MAX_FILE_BYTES:,} bytes")
    options, tables = _read_run_settings(path) if is_run_settings(path) else _read_toml(path)
    # The agent is an option, so that the command line can override it.
    if "name" in tables.get("agent", {}):
        agent_name = tables["agent"].pop("name")
        options.setdefault("agent", agent_name)
    tables = {name: table for name, table in tables.items() if table}
    return parse_record(Settings, options, path), tables


def apply_tables[Config](config: Config, tables: Tables, source: Path) -> Config:
    """Return the dataclass `config` with the values in `tables`. Errors name the file `source`."""
    values = _merge_tables(asdict(config), tables, source)  # type: ignore[call-overload]
    try:
        check_ranges(tables, TABLE_RANGES)
        merged_config = parse_record(type(config), values, source)
        # Parsing converts quoted numbers, which the first check cannot see.
        check_ranges(asdict(merged_config), TABLE_RANGES)  # type: ignore[call-overload]
    except InputError as error:
        raise InputError(f"{source}: {str(error).removeprefix(f'{source}: ')}") from error
    return merged_config


def subtract_tables(tables: Mapping[str, Any], baseline: Mapping[str, Any]) -> Tables:
    """Return the entries of the nested `tables` that differ from those of `baseline`, compared as JSON."""
    differences = {}
    for key, value in tables.items():
        if isinstance(value, dict) and isinstance(baseline.get(key), dict):
            if nested_differences := subtract_tables(value, baseline[key]):
                differences[key] = nested_differences
        elif key not in baseline or value != json.loads(json.dumps(baseline[key])):
            differences[key] = value
    return differences


def _read_run_settings(path: Path) -> tuple[dict[str, Any], Tables]:
    stored = read_settings(path)
    options, resolved = stored.get("chosen"), stored.get("resolved", {})
    if not isinstance(options, dict) or not isinstance(resolved, dict):
        raise InputError(f"{path} does not hold the settings of a training run")
    return options, {name: resolved[name] for name in TABLE_NAMES if isinstance(resolved.get(name), dict)}


def _read_toml(path: Path) -> tuple[dict[str, Any], Tables]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not TOML in UTF-8: {error}") from error
    if (version := document.pop("version", 1)) not in (1, FORMAT_VERSION):
        raise InputError(f"{path}: version must be the integer 1 or {FORMAT_VERSION}, got {version!r}")
    if version == 1:
        document = migrate_record("training", document, version=2)
    tables = {name: document.pop(name) for name in TABLE_NAMES if isinstance(document.get(name), dict)}
    for name in _PATH_OPTIONS.keys() & document.keys():
        if document[name] == "":
            raise InputError(f"{path}: {name} is empty: give a value, or remove the key")
        document[name] = _resolve_relative_path(name, document[name], path.parent)
    known_keys = {field.name: None for field in fields(Settings) if field.name != "config"}
    _merge_tables(known_keys | {name: {} for name in TABLE_NAMES if name != "agent"}, document, path)
    return document, tables


def _merge_tables(
    defaults: dict[str, Any], overrides: dict[str, Any], source: Path, prefix: str = ""
) -> dict[str, Any]:
    """Return `defaults` updated recursively. Raises `InputError` for a key that `defaults` lacks."""
    merged = dict(defaults)
    for key, value in overrides.items():
        if key not in defaults:
            choices = difflib.get_close_matches(key.lower().replace("-", "_"), defaults, 1) or defaults
            raise InputError(f"{source}: {prefix}{key}: no such setting; try {', '.join(choices)}")
        if not isinstance(defaults[key], dict):
            merged[key] = value
        elif isinstance(value, dict):
            merged[key] = _merge_tables(defaults[key], value, source, f"{prefix}{key}.")
        else:
            raise InputError(f"{source}: {prefix}{key}: must be a table, [{prefix}{key}]")
    return merged


def _resolve_relative_path(option: str, value: Any, config_directory: Path) -> Any:
    """Return the path `value` relative to `config_directory` if it exists there, and otherwise unchanged."""
    if isinstance(value, list):
        return [_resolve_relative_path(option, item, config_directory) for item in value]
    if not isinstance(value, str) or value.lower() in _PATH_OPTIONS[option]:
        return value
    return str(config_directory / value) if (config_directory / value).exists() else value
