"""Reading and writing scene files: this project's format, and those published with GTI and VPG."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.file_entries import (
    FORMAT_VERSION,
    HEADER,
    PUBLISHED_MESHES,
    Entry,
    is_shape_name,
    parse_entry,
    parse_published_entry,
)
from pushgrasp.scenes.scene import MAX_OBJECTS, Body, Scene, TargetRule
from pushgrasp.storage.atomic import write_atomically

MAX_BYTES = 2**18


def read_scene(path: str | Path, target: int | None = None, cell: Cell = PAPER) -> Scene:
    """Return the scene in `path`.

    Args:
        target: The index of the target among all object lines, used only if the file names no target.
        cell: The target must lie in this cell's workspace, or in that of the `paper` cell.
    """
    path = Path(path)
    rows = _read_rows(path)
    header_index = next((i for i, (_, tokens) in enumerate(rows) if tokens[0].lower() == HEADER), None)
    has_header = header_index is not None
    # Any text above the header, or above a published file's first object, is a title.
    first_object_index = next((i for i, (_, tokens) in enumerate(rows) if _is_object_line(tokens)), None)
    start = (first_object_index or 0) if header_index is None else header_index
    if first_object_index is not None and first_object_index < start:
        raise InputError(
            f"{path}, line {rows[first_object_index][0]}: an object above the header, "
            f"which is line {rows[start][0]}"
        )
    rows = rows[start:]
    rule = next(filter(None, (_parse_target_rule(tokens) for _, tokens in rows if has_header)), None)
    if len(rows) > MAX_OBJECTS + has_header + bool(rule):
        raise InputError(f"{path}: {len(rows)} object lines, past the limit of {MAX_OBJECTS}")
    entries = []
    for index, (line_number, tokens) in enumerate(rows):
        try:
            if not has_header:
                entries.append(parse_published_entry(line_number, tokens))
            elif index == 0:
                _check_version(tokens)
            elif rule is None or _parse_target_rule(tokens) != rule:
                entries.append(parse_entry(line_number, tokens, path.parent))
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
    if rule is None:
        return _build_scene(path, entries, target, cell)
    if target_lines := [entry.line_number for entry in entries if entry.is_target]:
        raise InputError(f"{path}, line {target_lines[0]}: a second target; the file says 'target {rule}'")
    return replace(_build_scene(path, entries, None, cell), target=rule)


def write_scene(scene: Scene, path: str | Path) -> None:
    """Save a scene whose shapes are blocks or files. Fixtures belong to the cell, and are not saved."""
    lines = [f"{HEADER} {FORMAT_VERSION}", "# shape  x y z (meters)  roll pitch yaw (degrees)  options"]
    if isinstance(scene.target, str):
        lines.append(f"target {scene.target}")
    for index, body in enumerate(scene.bodies):
        lines.append(_format_body(body, index == scene.target, scene.target_color))
    write_atomically(Path(path), "\n".join(lines) + "\n")


def _format_body(body: Body, is_target: bool, target_color: str | None) -> str:
    if not is_shape_name(body.shape.name):
        raise InputError(f"{body.name or body.shape.name} is a generated shape, which no scene file can name")
    angles = Rotation.from_quat(body.pose[3:]).as_euler("xyz", degrees=True, suppress_warnings=True)
    numbers = [*body.pose[:3].round(6), *angles.round(4)]
    tokens = [_quote_token(body.shape.name), *(f"{number + 0.0:.7g}" for number in numbers)]
    if is_target:
        tokens.append("target")
    if is_target and target_color:
        tokens.append(f"color={target_color}")
    elif body.color:
        tokens.append(f"color={bytes(body.color).hex()}")
    if (scale := [factor * body.shape.unit_scale for factor in body.scale]) != [1, 1, 1]:
        tokens.append("scale=" + "x".join(f"{factor:g}" for factor in scale))
    if body.mass:
        tokens.append(f"mass={body.mass:g}")
    if body.friction != Body.friction:
        tokens.append(f"friction={body.friction:g}")
    if body.name:
        tokens.append(_quote_token(f"name={body.name}"))
    return " ".join(tokens)


def _quote_token(token: str) -> str:
    return token if re.fullmatch(r"[\w./=-]+", token) else f"'{token}'" if '"' in token else f'"{token}"'


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return the 1-based line number and the tokens of each line that has any."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not UTF-8 text"
        raise InputError(f"{path}: {reason}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: the scene file exceeds the limit of {MAX_BYTES // 1024} kB")
    rows = []
    for line_number, line in enumerate(text.splitlines(), 1):
        matches = re.findall(r""""[^"]*"|'[^']*'|#.*|[^\s,;]+""", re.sub(r"\s*=\s*", "=", line))
        if tokens := [token for match in matches if match[0] != "#" and (token := match.strip("\"'"))]:
            rows.append((line_number, tokens))
    return rows


def _is_object_line(tokens: list[str]) -> bool:
    number_count = sum(bool(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", token.lower())) for token in tokens)
    has_published_mesh = any(token.lower() in PUBLISHED_MESHES for token in tokens[:2])
    return has_published_mesh or number_count >= (3 if is_shape_name(tokens[0]) else 5)


def _parse_target_rule(tokens: list[str]) -> TargetRule | None:
    """Return the rule if `tokens` are a line such as `target visible`."""
    return {f"target {rule}": rule for rule in get_args(TargetRule)}.get(" ".join(tokens).lower())


def _check_version(tokens: list[str]) -> None:
    if tokens[1:] not in (["1"], ["2"]):
        raise InputError(f"this pushgrasp reads scene formats 1 and 2, not {' '.join(tokens[1:])!r}")


def _build_scene(path: Path, entries: list[Entry], target_index: int | None, cell: Cell) -> Scene:
    present = [entry for entry in entries if entry.body is not None]
    if not present:
        raise InputError(f"{path}: no object lies in the workspace")
    target = _select_target(path, entries, target_index, cell)
    bodies = tuple(entry.body for entry in present if entry.body is not None)
    for index, body in enumerate(bodies):
        for other_index, other in enumerate(bodies[:index]):
            if body.shape is other.shape and math.dist(body.pose[:3], other.pose[:3]) < 0.002:
                raise InputError(
                    f"{path}, line {present[index].line_number}: "
                    f"in the same place as line {present[other_index].line_number}"
                )
    if target is None:
        return Scene(path.stem, bodies)
    return Scene(path.stem, bodies, present.index(target), target.color_class)


def _select_target(path: Path, entries: list[Entry], target_index: int | None, cell: Cell) -> Entry | None:
    """Return the entry that the file marks as the target, or else the one at `target_index`, if given."""
    targets = [entry for entry in entries if entry.is_target]
    if len(targets) > 1:
        raise InputError(
            f"{path}, line {targets[1].line_number}: a second target; "
            f"line {targets[0].line_number} names the first"
        )
    if targets:
        target = targets[0]
    elif target_index is None:
        return None
    elif 0 <= target_index < len(entries):
        target = entries[target_index]
    else:
        raise InputError(
            f"{path}: --target {target_index} is not among its object lines, 0 to {len(entries) - 1}"
        )
    # A scene that was written for the paper's cell is later moved into any other.
    workspaces = (cell.workspace, PAPER.workspace)
    if target.body is None or not any(workspace.contains(target.body.pose[:2]) for workspace in workspaces):
        raise InputError(f"{path}, line {target.line_number}: the target lies outside the workspace")
    return target
