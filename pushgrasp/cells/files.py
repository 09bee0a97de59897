"""The parser of cell files, whose TOML format docs/cells.md describes."""

import re
import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pushgrasp.cells.cameras import CAMERA_KEYS, parse_camera
from pushgrasp.cells.layout import check_layout
from pushgrasp.cells.toml_section import TomlSection
from pushgrasp.core.address import split_address
from pushgrasp.core.arms import ARMS, ArmName, SerialArm
from pushgrasp.core.cell import Cell, Fixture, RealRobot
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.core.gripper import GRIPPERS, Gripper, find_gripper
from pushgrasp.core.pose import MAX_TILT
from pushgrasp.core.workspace import Workspace

FORMAT_VERSION = 1
MAX_BYTES, MAX_CAMERAS, MAX_FIXTURES = 1_000_000, 8, 64

_ROOT_KEYS = ("version", "arm", "gripper", "discard", "max_tilt", "workspace", "camera", "fixture", "robot")
_ROBOT_RANGES = {
    "speed": (0.005, 0.25, "m/s"),
    "guarded_speed": (0.002, 0.05, "m/s"),
    "push_force": (5.0, 80.0, "newtons"),
    "base_height": (-0.2, 0.2, "meters"),
    "coupling_length": (0.0, 0.2, "meters"),
    "mounting_angle": (-180.0, 360.0, "degrees"),
}
_DRIVER_BY_PRESET = {"rg2": "rg2", "rg2-110": "rg2", "2f85": "2f85"}


def read_cell(path: Path) -> Cell:
    """Return the cell in the TOML file at `path`. An `InputError` names the file, the key and the cause."""
    root = _read_root_section(path)
    gripper, preset = _parse_gripper(root)
    cameras = root.get_sections("camera", CAMERA_KEYS, MAX_CAMERAS)
    if not cameras:
        raise root.make_error("camera", "is missing; a cell needs at least one [[camera]]")
    cell = Cell(
        name=str(path),
        gripper=gripper,
        workspace=_parse_workspace(root.get_section("workspace", ("x", "y", "resolution"))),
        fixtures=tuple(map(_parse_fixture, root.get_sections("fixture", ("min", "max"), MAX_FIXTURES))),
        discard=root.get_lengths("discard", "x", "y") if "discard" in root else None,
        robot=_parse_robot(root, preset) if "robot" in root else None,
        max_tilt=root.get_number("max_tilt", 0, MAX_TILT, "degrees") if "max_tilt" in root else 0.0,
    )
    cell = replace(
        cell, arm=_parse_arm(root, cell), mounts=tuple(parse_camera(section, cell) for section in cameras)
    )
    check_layout(cell, root.make_error)
    return cell


def _read_root_section(path: Path) -> TomlSection:
    if not path.is_file():
        raise InputError(f"{path}: " + ("is not a file" if path.exists() else "there is no such cell file"))
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path}: a cell file is at most {MAX_BYTES:,} bytes, got {size:,}")
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as TOML in UTF-8: {error}") from error
    # The version is checked first, as the keys of a newer format would be reported as unknown.
    version = next((value for key, value in values.items() if key.lower() == "version"), None)
    if version is None:
        raise InputError(f"{path}: version: is missing; begin the file with version = {FORMAT_VERSION}")
    if version != FORMAT_VERSION or isinstance(version, bool):
        raise InputError(f"{path}: version: this pushgrasp reads version {FORMAT_VERSION}, not {version!r}")
    return TomlSection(values, path, "", _ROOT_KEYS)


def _parse_arm(root: TomlSection, cell: Cell) -> ArmName | SerialArm:
    if not isinstance(root["arm"], dict):
        if (name := root.get_string("arm")).lower() not in ARMS:
            raise root.make_error("arm", str(create_choice_error("arm", name, (*ARMS, "a model in [arm]"))))
        return root.get_choice("arm", ARMS)
    from pushgrasp.cells.arm import ARM_KEYS, parse_arm

    return parse_arm(root.get_section("arm", ARM_KEYS), cell)


def _parse_gripper(root: TomlSection) -> tuple[Gripper, str | None]:
    """Return the gripper, and the name of the preset on which it is based, if any."""
    if isinstance(root["gripper"], str):
        if root.get_string("gripper").lower().endswith(".json"):
            return root.read_file("gripper", lambda path: find_gripper(str(path))), None
        preset = root.get_choice("gripper", GRIPPERS)
        return GRIPPERS[preset], preset
    section = root.get_section("gripper", ("preset", *(field.name for field in fields(Gripper))))
    preset = section.get_choice("preset", GRIPPERS) if "preset" in section else None
    overrides = {key: value for key, value in section.values.items() if key != "preset"}
    with root.prefix_errors("gripper"):
        return replace(GRIPPERS[preset] if preset else Gripper(), **overrides), preset


def _parse_workspace(section: TomlSection) -> Workspace:
    bounds = [section.get_lengths(axis, "low", "high") for axis in "xy"]
    for axis, (low, high) in zip("xy", bounds, strict=True):
        if high - low < 0.1 - 1e-9:
            raise section.make_error(axis, f"must be [low, high], at least 0.1 m apart, got {section[axis]}")
    resolution = [section.get_number("resolution", 0.0005, 0.01, "meters")] if "resolution" in section else []
    with section.prefix_errors(""):
        return Workspace(bounds[0], bounds[1], *resolution)


def _parse_fixture(section: TomlSection) -> Fixture:
    corners = [section.get_lengths(key, *"xyz") for key in ("min", "max")]
    with section.prefix_errors(""):
        return Fixture(*corners)


def _parse_robot(root: TomlSection, preset: str | None) -> RealRobot:
    section = root.get_section("robot", [field.name for field in fields(RealRobot)])
    options: dict[str, Any] = {
        key: section.get_number(key, *limits) for key, limits in _ROBOT_RANGES.items() if key in section
    }
    address = section.get_string("address")
    if not re.fullmatch(r"[\w.-]+", address):
        raise section.make_error("address", f"must be a host name or IPv4 address, no port, got {address!r}")
    if "gripper_address" in section:
        options["gripper_address"] = section.get_string("gripper_address")
        with section.prefix_errors("gripper_address"):
            split_address(options["gripper_address"], "the gripper", default_port=1)
    if "park" in section:
        options["park"] = section.get_lengths("park", *"xyz")
    if "gripper" in section:
        options["gripper"] = section.get_choice("gripper", ("rg2", "2f85"))
    elif preset in _DRIVER_BY_PRESET:
        options["gripper"] = _DRIVER_BY_PRESET[preset]
    return RealRobot(address, **options)
