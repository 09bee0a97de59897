"""Parsing one object line of a scene file, in this project's format or in that of GTI or VPG."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import PAPER
from pushgrasp.core.colors import TARGET_COLORS
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.scenes.loaders.discovery import DESCRIPTION_SUFFIXES, OBJECT_FORMATS, OBJECT_SUFFIXES
from pushgrasp.scenes.meshes import load_mesh
from pushgrasp.scenes.objects import MAX_LENGTH, MAX_MASS, MIN_LENGTH, load_object
from pushgrasp.scenes.scene import Body, Color
from pushgrasp.scenes.shapes import BLOCKS

HEADER, FORMAT_VERSION = "pushgrasp-scene", 2
MAX_DISTANCE = 1.3
"""The limit of x and y, in meters: the table's edge, up to which a settled object may have rolled."""
MAX_HEIGHT = 10.0
"""The limit of z, in meters."""
PUBLISHED_MESHES = dict(
    zip((f"{number}.obj" for number in (0, 1, 2, 3, 4, 6, 7, 8)), BLOCKS.values(), strict=True)
)
PUBLISHED_TABLE_HEIGHT = 0.001
_WORLD_FROM_PUBLISHED = Rotation.from_rotvec([0, 0, np.pi])
"""The published workspace lies behind the robot's base, and this project's in front."""
_MIN_OPTION_VALUE = 1e-4
_MAX_OPTION_VALUES = {"scale": 1000, "mass": MAX_MASS, "friction": 2}


@dataclass(frozen=True)
class Entry:
    """One object line."""

    line_number: int
    body: Body | None
    """None for a block that a published file puts outside the workspace."""
    is_target: bool = False
    color_class: str | None = None


def is_shape_name(name: str) -> bool:
    """Return whether `name` is a block's name or the path of an object file."""
    return name.lower() in BLOCKS or name.lower().endswith(OBJECT_SUFFIXES)


def parse_published_entry(line_number: int, tokens: list[str]) -> Entry:
    """Parse a line of a GTI or VPG test case."""
    tokens = [token.lower() for token in tokens]
    if len(tokens) not in (8, 10):
        raise InputError(
            f"{len(tokens)} fields, but a GTI line has 8 (label mesh x y z α β γ) and a VPG line 10 "
            f"(mesh r g b x y z α β γ), with decimal points; "
            f"a pushgrasp file starts '{HEADER} {FORMAT_VERSION}'"
        )
    label, mesh = tokens[:2] if len(tokens) == 8 else ("block", tokens[0])
    if mesh not in PUBLISHED_MESHES:
        raise create_choice_error("mesh", mesh, PUBLISHED_MESHES)
    if label != "block" and label not in TARGET_COLORS:
        raise create_choice_error("label", label, ("block", *TARGET_COLORS))
    color = None
    if len(tokens) == 10:
        red, green, blue = (round(255 * abs(value)) for value in _parse_numbers(tokens[1:4], limit=1))
        color = (red, green, blue)
    x, y, z, *angles = _parse_numbers(tokens[-6:])
    rotation = _WORLD_FROM_PUBLISHED * Rotation.from_euler("XYZ", angles)
    pose = np.array([-x, -y, z - PUBLISHED_TABLE_HEIGHT, *rotation.as_quat()])
    is_outside = z < -0.1 or not PAPER.workspace.contains(pose[:2])
    body = None if is_outside else _raise_onto_table(Body(PUBLISHED_MESHES[mesh], pose, color=color))
    return Entry(line_number, body, label != "block", None if label == "block" else label)


def parse_entry(line_number: int, tokens: list[str], directory: Path) -> Entry:
    """Parse `shape x y z roll pitch yaw options`. A shape's path is relative to `directory`."""
    name, *values = tokens
    number_count = next((i for i, value in enumerate(values) if value[0].isalpha() and i), len(values))
    if number_count != 6:
        _parse_numbers(values[:6] if len(values) >= 6 else [])
        raise InputError(
            f"{number_count} numbers after {name!r}, but x y z roll pitch yaw are 6, with decimal points"
        )
    if not is_shape_name(name):
        raise create_choice_error("shape", name, (*BLOCKS, f"a {OBJECT_FORMATS} file"))
    x, y, z, *angles = _parse_numbers(values[:6])
    if max(abs(x), abs(y), -z) > MAX_DISTANCE or z > MAX_HEIGHT:
        raise InputError(f"the position ({x:g}, {y:g}, {z:g}) is off the table: positions are meters")
    pose = np.array([x, y, z, *Rotation.from_euler("xyz", angles, degrees=True).as_quat()])
    if name.lower().endswith(DESCRIPTION_SUFFIXES):
        entry = Entry(line_number, replace(load_object(directory / name), pose=pose))
    else:
        entry = Entry(line_number, Body(BLOCKS.get(name.lower()) or load_mesh(directory / name), pose))
    for key, _, value in (option.partition("=") for option in values[6:]):
        entry = _apply_option(entry, key.lower(), value if key.lower() == "name" else value.lower())
    assert entry.body is not None
    length = (entry.body.shape.extent * entry.body.scale).max()
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        raise InputError(
            f"{name} is {length:g} m long, outside the limits of {MIN_LENGTH} to {MAX_LENGTH} m; "
            "for millimeters add scale=0.001"
        )
    return replace(entry, body=_raise_onto_table(entry.body))


def _parse_numbers(tokens: list[str], limit: float = 1e6) -> np.ndarray:
    numbers = []
    for token in tokens:
        try:
            numbers.append(float(token.replace("\N{MINUS SIGN}", "-")))
        except ValueError:
            raise InputError(f"{token!r} is not a number") from None
        if not abs(numbers[-1]) <= limit:
            raise InputError(f"{token!r} is not a finite number within ±{limit:g}")
    return np.array(numbers)


def _apply_option(entry: Entry, key: str, value: str) -> Entry:
    assert entry.body is not None
    if key == "target" and not value:
        return replace(entry, is_target=True)
    if key == "name" and value:
        return replace(entry, body=replace(entry.body, name=value))
    if key in ("color", "colour"):
        color_class = value if value in TARGET_COLORS else None
        return replace(entry, body=replace(entry.body, color=_parse_color(value)), color_class=color_class)
    if key not in _MAX_OPTION_VALUES:
        raise create_choice_error(
            "option", key, ("target", "color=", "scale=", "mass=", "friction=", "name=")
        )
    numbers = _parse_numbers(value.split("x"), limit=_MAX_OPTION_VALUES[key]).tolist()
    if min(numbers) < _MIN_OPTION_VALUE or len(numbers) not in ((1, 3) if key == "scale" else (1,)):
        raise InputError(
            f"{key} takes one positive number of at least {_MIN_OPTION_VALUE:g} "
            f"(scale also three, as 1x2x1), got {value!r}"
        )
    field_value = tuple(numbers * 3)[:3] if key == "scale" else numbers[0]
    return replace(entry, body=replace(entry.body, **{key: field_value}))  # type: ignore[arg-type]


def _parse_color(value: str) -> Color:
    if value in TARGET_COLORS:
        return TARGET_COLORS[value]
    if not re.fullmatch("#?[0-9a-f]{6}", value):
        raise create_choice_error("color", value, (*TARGET_COLORS, "RRGGBB in hexadecimal"))
    red, green, blue = bytes.fromhex(value.lstrip("#"))
    return red, green, blue


def _raise_onto_table(body: Body) -> Body:
    """Return `body` raised out of the table, whose contact force would otherwise eject it."""
    return body.translate(np.array([0, 0, max(-body.vertices[:, 2].min(), 0)]))
