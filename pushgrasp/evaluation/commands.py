"""Conversion of evaluation settings to the shell command that replays one episode."""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from pushgrasp.cells.loading import load_cell
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.runner import MAX_ROUNDS
from pushgrasp.evaluation.settings import REAL_BACKEND, Setup
from pushgrasp.scenes.suites import EVERYDAY_SUITES, get_default_cell_name
from pushgrasp.storage.records import parse_record


def serialize_setup(setup: Setup) -> dict[str, Any]:
    """Return the fields that `Setup` itself defines, as JSON values."""
    values = json.loads(json.dumps(asdict(setup), default=str))
    return {field.name: values[field.name] for field in fields(Setup)}


def build_inspect_command(settings: Mapping[str, Any], episode: Mapping[str, Any]) -> str | None:
    """Return the `pushgrasp inspect` command for the `settings` and one `episode` of a results.json.

    Paths are relative to the evaluation's working directory. The result is None for a real robot, and if
    a setting is a Python object that has no command-line form.
    """
    suite, scene_files = episode["suite"], get_scene_files(settings, episode)
    seed, round_index = divmod(episode["seed"], MAX_ROUNDS)
    values = {
        **settings,
        "suite": [] if scene_files else [suite],
        "scenes": scene_files,
        "target": settings.get("target") if scene_files else None,
        "cell": _get_cell_name(settings.get("cell")) or get_default_cell_name(settings["suite"]),
        "seed": seed,
        "gui": False,
    }
    if suite not in EVERYDAY_SUITES:
        values |= {"objects": None, "object_unit": None}
    has_python_object = any(isinstance(values.get(key), dict) for key in ("cell", "gripper"))
    has_main_class = any(str(values.get(key)).startswith("__main__:") for key in ("agent", "backend"))
    if has_python_object or has_main_class or values.get("backend") == REAL_BACKEND:
        return None
    # The back end is always explicit, so that the command survives a change of the default.
    defaults = serialize_setup(Setup()) | {"backend": None}
    episode_options = [f"--case={episode['scene']}", "--round", str(round_index), "--out", "runs/inspect"]
    return shlex.join(["pushgrasp", "inspect", *format_options(values, defaults), *episode_options])


def get_scene_files(settings: Mapping[str, Any], episode: Mapping[str, Any]) -> list[str]:
    """Return the scene file of `episode`, if any, and the files with the same stem, which affect its seed."""
    paths = [Path(path) for path in settings.get("scenes", ()) if episode["suite"] == "scenes"]
    stems = {path.stem for path in paths if episode["scene"] in (path.stem, str(path))}
    return [str(path) for path in paths if path.stem in stems or not stems]


def format_options(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> Iterator[str]:
    """Yield the command-line arguments for the values in `settings` that differ from `defaults`."""
    for name, default in defaults.items():
        value, flag = settings.get(name, default), name.replace("_", "-")
        if isinstance(default, dict):
            yield from format_options(value, default)
        elif value == default or value is None:
            continue
        elif isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif isinstance(value, list):
            yield f"--{flag}"
            yield from (f"./{item}" if item.startswith("-") else item for item in map(str, value))
        elif str(value).startswith("-"):
            yield f"--{flag}={value}"
        else:
            yield from (f"--{flag}", str(value))


def _get_cell_name(cell: Any) -> Any:
    """Return the name or path of a serialized `Cell` if loading it gives an equal cell, or else `cell`."""
    if isinstance(cell, dict):
        with suppress(InputError, KeyError, OSError):
            if load_cell(cell["name"]) == parse_record(Cell, cell, Path(cell["name"])):
                return cell["name"]
    return cell
