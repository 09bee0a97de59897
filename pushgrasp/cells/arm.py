"""The `[arm]` table of a cell file: an MJCF or URDF model as a `SerialArm`."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.cells.arm_postures import PostureSolver
from pushgrasp.cells.toml_section import TomlSection
from pushgrasp.core.arms import LinkBound, SerialArm
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.sim.arm_files import UNLIMITED_RANGE, read_arm_file

ARM_KEYS = ("model", "flange", "base_height")
MAX_ARM_LENGTH = 5.0
SLICE_LENGTH = 0.05
"""The greatest length of the part of a link that one bound encloses, in meters."""


def parse_arm(section: TomlSection, cell: Cell) -> SerialArm:
    """Return the arm of `section`, with the gripper mounted for the workspace and discard place of `cell`."""
    flange_name = section.get_string("flange")
    height = section.get_number("base_height", 0, 1, "meters") if "base_height" in section else 0.0
    azimuth = _compute_central_azimuth(cell)
    return section.read_file("model", lambda path: build_serial_arm(path, flange_name, height, azimuth))


def build_serial_arm(path: Path, flange_name: str, base_height: float, azimuth: float) -> SerialArm:
    """Return the arm in the file `path`.

    The gripper is mounted at the angle that puts the last joint at the center of its range when the flange
    is at `azimuth` and closes along x. That leaves the most range for the gripper's yaw.
    """
    content = read_arm_file(path, flange_name, "collision")
    frames, limits, offset = content.frames.copy(), content.limits, np.array([0, 0, base_height])
    if (length := np.linalg.norm(np.diff(frames[:, :3, 3], axis=0), axis=1).sum()) > MAX_ARM_LENGTH:
        raise InputError(f"{path}: the arm is {length:.0f} m long; the model's lengths must be meters")
    if abs(frames[0, 2, 2]) < 0.99 or np.hypot(*frames[0, :2, 3]) > 0.05:
        raise InputError(f"{path}: the first joint's axis must be vertical, through the origin of the base")
    frames[:, :3, 3] += offset
    home = PostureSolver(
        _compute_transforms(frames), np.vstack([limits[:-1], UNLIMITED_RANGE]), azimuth
    ).find_home()
    mounting_angle = round(home[-1] - limits[-1].mean(), 2)
    home[-1] -= mounting_angle
    frames[-1, :3, :3] = (
        Rotation.from_rotvec(mounting_angle * frames[-2, :3, 2]).as_matrix() @ frames[-1, :3, :3]
    )
    transforms = _compute_transforms(frames)
    origins = np.stack(
        [transforms[:, :3, 3], Rotation.from_matrix(transforms[:, :3, :3]).as_rotvec()], axis=1
    )
    bounds: list[LinkBound] = []
    for link, meshes in sorted(content.meshes.items()):
        triangles = np.concatenate([mesh.triangles for mesh in meshes]) + offset
        bounds += fit_link_bounds(link, (triangles - frames[link, :3, 3]) @ frames[link, :3, :3])
    return SerialArm(
        content.name,
        _round_to_tuples(origins, 9),
        _round_to_tuples(limits, 9),
        _round_to_tuples(PostureSolver(transforms, limits, azimuth).solve_postures(home), 3),
        tuple(bounds),
        str(path.resolve()),
        flange_name,
    )


def fit_link_bounds(link: int, triangles: np.ndarray) -> list[LinkBound]:
    """Return bounds of the (T, 3, 3) `triangles`, sliced along the axis that gives the least volume."""
    return min(
        (list(_fit_slices(link, triangles, axis)) for axis in range(3)),
        key=lambda bounds: sum(math.prod(b.size) * (1 if b.axis is None else math.pi / 4) for b in bounds),
    )


def _fit_slices(link: int, triangles: np.ndarray, axis: int) -> Iterator[LinkBound]:
    """Yield the smaller enclosing box or cylinder of each slice of `triangles` along `axis`."""
    starts, ends = triangles.reshape(-1, 3), np.roll(triangles, 1, axis=1).reshape(-1, 3)
    across, lower, upper = np.arange(3) != axis, starts[:, axis].min(), starts[:, axis].max()
    planes = np.linspace(lower, upper, int((upper - lower) / SLICE_LENGTH) + 2)
    for low, high in itertools.pairwise(planes):
        points = [starts[(starts[:, axis] >= low) & (starts[:, axis] <= high)]]
        for plane in (low, high):
            is_crossing = (starts[:, axis] - plane) * (ends[:, axis] - plane) < 0
            start, end = starts[is_crossing], ends[is_crossing]
            points.append(
                start + (end - start) * ((plane - start[:, axis]) / (end - start)[:, axis])[:, None]
            )
        if not len(outline := np.concatenate(points)[:, across]):
            continue
        # OpenCV's circle has an absolute tolerance, so it is given millimeters.
        circle_center, radius = cv2.minEnclosingCircle(np.ascontiguousarray(1000 * outline, np.float32))
        center, size = np.full(3, (low + high) / 2), np.full(3, high - low)
        if is_cylinder := math.pi * (radius / 1000) ** 2 < np.ptp(outline, axis=0).prod():
            center[across], size[across] = np.divide(circle_center, 1000), 2 * radius / 1000
        else:
            center[across], size[across] = (
                (outline.min(axis=0) + outline.max(axis=0)) / 2,
                np.ptp(outline, axis=0),
            )
        # The margin covers the rounding.
        yield LinkBound(
            link, _round_to_tuples(center, 4), _round_to_tuples(size + 2e-4, 4), axis if is_cylinder else None
        )


def _compute_central_azimuth(cell: Cell) -> float:
    """Return the azimuth midway between the extremes of the workspace and the discard position."""
    workspace = cell.workspace
    points = [complex(x, y) for x in workspace.x for y in workspace.y]
    points += [complex(*cell.discard)] if cell.discard else []
    bearing = math.atan2(*workspace.centre[::-1])
    offsets = np.angle(np.array(points) / np.exp(1j * bearing))
    return bearing + float(offsets.min() + offsets.max()) / 2


def _compute_transforms(frames: np.ndarray) -> np.ndarray:
    """Return each of the (N, 4, 4) world `frames` relative to the previous one."""
    return np.array([frames[0], *(np.linalg.inv(frames[:-1]) @ frames[1:])])


def _round_to_tuples(values: np.ndarray, decimals: int) -> Any:
    """Return nested tuples of floats. Rounding makes a cell equal on different machines."""
    if values.ndim > 1:
        return tuple(_round_to_tuples(row, decimals) for row in values)
    return tuple((values.round(decimals) + 0.0).tolist())
