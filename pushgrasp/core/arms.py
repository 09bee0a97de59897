"""Descriptions of arms: the UR5 and UR5e by their Denavit-Hartenberg (DH) tables, and any other as a chain.

Every arm of J joints has J + 1 link frames. Frame 0 is fixed to the base, and frame J is the flange. Joint i
rotates about the z axis of frame i - 1.
"""

import functools
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from pushgrasp.core.action import Point
from pushgrasp.core.errors import InputError

ArmName = Literal["ur5", "ur5e"]
JOINT_COUNTS = (6, 7)


@dataclass(frozen=True)
class UrModel:
    """Each joint's DH offset `d` and length `a` in meters, and the mass of its link in kilograms."""

    name: str
    d: tuple[float, ...]
    a: tuple[float, ...]
    masses: tuple[float, ...]
    joint_count = 6


ARMS = {
    "ur5": UrModel(
        "UR5",
        d=(0.089159, 0.0, 0.0, 0.10915, 0.09465, 0.0823),
        a=(0.0, -0.425, -0.39225, 0.0, 0.0, 0.0),
        masses=(3.7, 8.393, 2.33, 1.219, 1.219, 0.188),
    ),
    "ur5e": UrModel(
        "UR5e",
        d=(0.1625, 0.0, 0.0, 0.1333, 0.0997, 0.0996),
        a=(0.0, -0.425, -0.3922, 0.0, 0.0, 0.0),
        masses=(3.761, 8.058, 2.846, 1.37, 1.3, 0.365),
    ),
}


class LinkBound(NamedTuple):
    """A box, or a cylinder if it has an `axis`, that encloses part of a link. It is in the link's frame."""

    link: int
    center: Point
    size: Point
    axis: int | None


@dataclass(frozen=True)
class SerialArm:
    """An arm from an MJCF or URDF file.

    It holds everything but the visual meshes, so weights, settings and workers do not need the file.
    """

    name: str
    origins: tuple[tuple[Point, Point], ...]
    """The translation and rotation vector of each link frame in the previous one, at zero joint angles."""
    limits: tuple[tuple[float, float], ...]
    """The range of each joint, in radians."""
    postures: tuple[tuple[float, ...], ...]
    """Joint angles that seed inverse kinematics. In each, the flange points down and its x is the world's."""
    bounds: tuple[LinkBound, ...]
    """The collision geometry."""
    path: str = field(default="", compare=False)
    """The absolute path of the model file, which only images need."""
    flange: str = field(default="", compare=False)
    """The name of the flange's site or link in that file."""

    def __post_init__(self) -> None:
        count = self.joint_count
        if (
            count not in JOINT_COUNTS
            or len(self.origins) != count + 1
            or {len(posture) for posture in self.postures} != {count}
            or not all(0 <= bound.link <= count and bound.axis in (None, 0, 1, 2) for bound in self.bounds)
        ):
            raise InputError(f"arm: origins, postures and bounds do not describe {count} joints")

    @property
    def joint_count(self) -> int:
        return len(self.limits)

    @property
    def masses(self) -> tuple[float, ...]:
        """The UR5's link masses, in kilograms. The servos are rigid, so the arm's own have no effect."""
        masses = ARMS["ur5"].masses
        return masses[:3] + masses[2:3] * (self.joint_count - 6) + masses[3:]

    @property
    def transforms(self) -> np.ndarray:
        """`origins` as matrices, shape (J + 1, 4, 4). Do not modify them, as they are cached."""
        return _convert_origins(self.origins)


ArmModel = UrModel | SerialArm


@functools.lru_cache(maxsize=8)
def _convert_origins(origins: tuple[tuple[Point, Point], ...]) -> np.ndarray:
    from scipy.spatial.transform import RigidTransform, Rotation

    translations, rotation_vectors = np.array(origins).transpose(1, 0, 2)
    return RigidTransform.from_components(translations, Rotation.from_rotvec(rotation_vectors)).as_matrix()
