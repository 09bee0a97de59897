"""Collision checks between the robot's solids and the cell's fixtures."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.control.solids import UPPER_ARM, Solid, build_arm_solids, build_gripper_solids
from pushgrasp.core.arms import ArmModel
from pushgrasp.core.cell import Fixture
from pushgrasp.core.gripper import Gripper

CONTACT_MARGIN = 0.0005
"""The distance within which a solid touches a fixture, in meters."""


class SolidArrays(NamedTuple):
    """K solids, in the form that the compiled check takes."""

    links: np.ndarray
    """(K,) the index of each solid's frame."""
    sides: np.ndarray
    """(K,) +1 or -1 for a finger, which slides along x by half the opening, and otherwise 0."""
    centers: np.ndarray
    """(K, 3)."""
    half_sizes: np.ndarray
    """(K, 3)."""
    axes: np.ndarray
    """(K,) a cylinder's axis, or -1 for a box."""

    @classmethod
    def from_solids(cls, solids: Sequence[Solid]) -> SolidArrays:
        return cls(
            np.array([solid.link for solid in solids]),
            np.array([solid.side for solid in solids], float),
            np.array([solid.center for solid in solids], float),
            np.array([solid.size for solid in solids], float) / 2,
            np.array([-1 if solid.axis is None else solid.axis for solid in solids]),
        )


class CollisionModel(NamedTuple):
    """The robot's solids, grouped by the consequence of a contact with a fixture."""

    arm: SolidArrays
    """From the upper arm to the flange. The base and the shoulder may stand on a fixture."""
    body: SolidArrays
    fingers: SolidArrays


@functools.lru_cache(maxsize=8)
def build_collision_model(arm: ArmModel, gripper: Gripper) -> CollisionModel:
    """Return the collision geometry of `arm` with `gripper`."""
    body, *fingers = (solid for solid in build_gripper_solids(gripper) if solid.collides)
    links = [solid for solid in build_arm_solids(arm) if solid.link >= UPPER_ARM]
    return CollisionModel(*map(SolidArrays.from_solids, (links, [body], fingers)))


def stack_fixtures(fixtures: Sequence[Fixture]) -> np.ndarray:
    """Return the (F, 2, 3) minimum and maximum corners of `fixtures`."""
    return np.array([(fixture.min, fixture.max) for fixture in fixtures], float).reshape(-1, 2, 3)


def find_fixture_contacts(
    solids: SolidArrays,
    link_frames: np.ndarray,
    fixtures: np.ndarray,
    opening: ArrayLike = 0.0,
    margin: float = CONTACT_MARGIN,
) -> np.ndarray:
    """Return the index of a fixture that `solids` touch in each of N configurations, or -1; shape (N,).

    The test is exact for boxes. It may report a cylinder whose rim only comes close to a fixture's edge.

    Args:
        solids: The solids to check.
        link_frames: (N, L, 4, 4) world poses of the frames that `solids.links` index.
        fixtures: (F, 2, 3) corners, from `stack_fixtures`.
        opening: The gap between the pads, in meters; a scalar or (N,).
        margin: The distance by which the solids are inflated, in meters.
    """
    openings = np.full(len(link_frames), opening, float)
    return _find_contacts(np.ascontiguousarray(link_frames), openings, *solids, fixtures, float(margin))


@numba.njit(cache=True)
def _find_contacts(
    frames: np.ndarray,
    openings: np.ndarray,
    links: np.ndarray,
    sides: np.ndarray,
    centers: np.ndarray,
    half_sizes: np.ndarray,
    axes: np.ndarray,
    fixtures: np.ndarray,
    margin: float,
) -> np.ndarray:
    contacts = np.full(len(frames), -1)
    center, extent, half_size = np.empty(3), np.empty(3), np.empty(3)
    for sample in range(len(frames)):
        for solid in range(len(links)):
            frame = frames[sample, links[solid]]
            for axis in range(3):
                half_size[axis] = half_sizes[solid, axis] + margin
            for axis in range(3):
                center[axis] = frame[axis, 3] + frame[axis, 0] * sides[solid] * openings[sample] / 2
                for column in range(3):
                    center[axis] += frame[axis, column] * centers[solid, column]
                extent[axis] = _compute_support(
                    half_size, axes[solid], frame[axis, 0], frame[axis, 1], frame[axis, 2]
                )
            for fixture in range(len(fixtures)):
                is_near = True
                for axis in range(3):
                    is_near &= center[axis] - extent[axis] <= fixtures[fixture, 1, axis]
                    is_near &= center[axis] + extent[axis] >= fixtures[fixture, 0, axis]
                if is_near and not _is_separated(frame, center, half_size, axes[solid], fixtures[fixture]):
                    contacts[sample] = fixture
                    break
            if contacts[sample] >= 0:
                break
    return contacts


@numba.njit(cache=True)
def _is_separated(
    frame: np.ndarray, center: np.ndarray, half_size: np.ndarray, cylinder_axis: int, fixture: np.ndarray
) -> bool:
    """Test each axis of the solid, and its cross product with each world axis, as a separating axis."""
    for column in range(3):
        x, y, z = frame[0, column], frame[1, column], frame[2, column]
        for normal in ((x, y, z), (0.0, z, -y), (-z, 0.0, x), (y, -x, 0.0)):
            distance = radius = along_x = along_y = along_z = 0.0
            for axis in range(3):
                distance += normal[axis] * (center[axis] - (fixture[0, axis] + fixture[1, axis]) / 2)
                radius += abs(normal[axis]) * (fixture[1, axis] - fixture[0, axis]) / 2
                along_x += normal[axis] * frame[axis, 0]
                along_y += normal[axis] * frame[axis, 1]
                along_z += normal[axis] * frame[axis, 2]
            radius += _compute_support(half_size, cylinder_axis, along_x, along_y, along_z)
            if abs(distance) > radius + 1e-9:
                return True
    return False


@numba.njit(cache=True)
def _compute_support(half_size: np.ndarray, cylinder_axis: int, x: float, y: float, z: float) -> float:
    """Return the support function of a centered box or cylinder in the direction (x, y, z) of its frame."""
    if cylinder_axis < 0:
        return abs(x) * half_size[0] + abs(y) * half_size[1] + abs(z) * half_size[2]
    axial = (x, y, z)[cylinder_axis]
    radial = math.sqrt(max(x * x + y * y + z * z - axial * axial, 0.0))
    return abs(axial) * half_size[cylinder_axis] + radial * half_size[cylinder_axis - 1]
