"""The geometry of the arm and the gripper, as boxes and cylinders in their links' frames."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.arms import ArmModel, SerialArm
from pushgrasp.core.gripper import Box, Gripper

ALUMINUM, CASTING, CAP, RUBBER = (205, 208, 212), (110, 114, 120), (125, 175, 215), (40, 40, 44)
UPPER_ARM, FLANGE = 2, -1
FINGER_SIDES = (1, -1)
X, Y, Z = range(3)


@dataclass(frozen=True, eq=False)
class Solid:
    """A box, or a cylinder if it has an `axis`, fixed in the frame of one link."""

    link: int
    """The index of its link frame. The gripper's solids have `FLANGE`, which is the last one of any arm."""
    center: ArrayLike
    size: ArrayLike
    color: tuple[int, int, int] = ALUMINUM
    axis: int | None = None
    collides: bool = False
    """Whether the physics engines give it contacts."""
    side: int = 0
    """+1 or -1 for part of a finger, which slides that way along x by half the opening."""


def build_arm_solids(arm: ArmModel) -> list[Solid]:
    """Return the solids from the base to the flange."""
    if isinstance(arm, SerialArm):
        return [Solid(bound.link, bound.center, bound.size, axis=bound.axis) for bound in arm.bounds]
    upper_arm, forearm = -arm.a[1], -arm.a[2]
    return [
        _build_cylinder(0, (0, 0, 0.011), Z, 0.149, 0.022, CASTING),
        _build_cylinder(0, (0, 0, arm.d[0] / 2), Z, 0.118, arm.d[0], ALUMINUM),
        *_build_housing(1, (0, 0, 0), Y, 0.12, 0.134, 1),
        *_build_housing(2, (upper_arm, 0, 0.13), Z, 0.12, 0.14, 1),
        _build_cylinder(2, (upper_arm / 2, 0, 0.136), X, 0.086, upper_arm, ALUMINUM),
        *_build_housing(2, (0, 0, 0.13), Z, 0.12, 0.13, 1),
        _build_cylinder(3, (forearm, 0, 0.02), Z, 0.1, 0.1, CASTING),
        _build_cylinder(3, (forearm / 2, 0, 0.016), X, 0.075, forearm, ALUMINUM),
        *_build_housing(3, (0, 0, 0.016), Z, 0.076, 0.1, -1),
        *_build_housing(4, (0, 0, 0), Z, 0.076, 0.11, -1),
        *_build_housing(5, (0, 0, 0), Z, 0.076, 0.11, -1),
        _build_cylinder(6, (0, 0, -0.015), Z, 0.063, 0.03, ALUMINUM),
    ]


def build_gripper_solids(gripper: Gripper) -> list[Solid]:
    """Return the solids of the gripper's body and of its closed fingers."""

    def build_box(box: Box, side: int, color: tuple[int, int, int]) -> Solid:
        center = (side * box.x, 0, gripper.length - (box.bottom + box.top) / 2)
        size = (2 * box.half_x, 2 * box.half_y, box.top - box.bottom)
        return Solid(FLANGE, center, size, color, collides=True, side=side)

    pad, knuckle = gripper.compute_finger_boxes(0.0)
    if knuckle.half_x >= pad.half_x and knuckle.half_y >= pad.half_y:
        # One face along the whole finger produces half as many contacts as two flush faces.
        pad = pad._replace(top=knuckle.top)
        knuckle = knuckle._replace(x=knuckle.x + pad.half_x / 8, half_x=knuckle.half_x - pad.half_x / 8)
    solids = [
        build_box(gripper.body, 0, ALUMINUM),
        Solid(FLANGE, (0, 0, gripper.body_length / 2), (0.03, gripper.body_width + 0.002, 0.06), CAP),
    ]
    for side in FINGER_SIDES:
        linkage = (side * (knuckle.x - 0.004), 0, gripper.body_length - 0.012)
        solids += [build_box(pad, side, RUBBER), build_box(knuckle, side, CASTING)]
        size = (2 * knuckle.half_x + 0.008, 2 * knuckle.half_y, 0.024)
        solids.append(Solid(FLANGE, linkage, size, CASTING, side=side))
    return solids


def compute_overhang(gripper: Gripper, opening: float, vertical: np.ndarray) -> float:
    """Return how far the gripper's lowest corner is below the fingertips' midpoint, in meters.

    `vertical` is the (3,) world z axis in the gripper's frame: the third row of its rotation matrix.
    """
    slope_x, slope_y, cosine = np.abs(vertical).tolist()
    if slope_x == slope_y == 0:
        return 0.0
    return max(
        (abs(box.x) + box.half_x) * slope_x + box.half_y * slope_y - box.bottom * cosine
        for box in gripper.compute_boxes(opening)
    )


def _build_cylinder(
    link: int, center: ArrayLike, axis: int, diameter: float, length: float, color: tuple[int, int, int]
) -> Solid:
    return Solid(link, center, np.where(np.arange(3) == axis, length, diameter), color, axis)


def _build_housing(
    link: int, center: ArrayLike, axis: int, diameter: float, length: float, side: int
) -> list[Solid]:
    """Return a motor housing, with its cap at the +1 or -1 `side` of `axis`."""
    cap_center = np.add(center, np.eye(3)[axis] * side * (length / 2 + 0.006))
    return [
        _build_cylinder(link, center, axis, diameter, length, CASTING),
        _build_cylinder(link, cap_center, axis, diameter - 0.006, 0.012, CAP),
    ]
