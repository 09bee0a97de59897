"""A table with objects on it. The robot's base is the world origin, and the table top is z = 0."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import Fixture
from pushgrasp.scenes.floor import Floor, is_overhead
from pushgrasp.scenes.shapes import Shape

MAX_OBJECTS = 200
DENSITY = 600.0
"""The default density in kg/m³, which is that of wood."""

Color = tuple[int, int, int]
TargetRule = Literal["visible", "touching", "buried", "isolated"]
"""Which objects of a settled scene are eligible as its target.

- visible: at least 2 cm² is visible from above.
- touching: visible, and in contact with another object.
- buried: under 10 % of its outline is visible from above.
- isolated: visible; every other object is then deleted.
"""


@dataclass(frozen=True, eq=False)
class Body:
    """One rigid object."""

    shape: Shape
    pose: np.ndarray
    """World from the shape's frame, shape (7,): x, y, z in meters, then the quaternion x, y, z, w."""
    scale: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """The scale factors along the shape's own axes."""
    color: Color | None = None
    mass: float | None = None
    """Kilograms. If None, the mass follows from the volume and `DENSITY`."""
    friction: float = 0.6
    name: str = ""
    """An everyday object's name. A named object keeps its appearance; an unnamed one is assigned a color."""

    @property
    def display_name(self) -> str:
        """`name`, or for an unnamed object its block type or the stem of its mesh file."""
        return self.name or Path(self.shape.name).stem

    @property
    def mass_kg(self) -> float:
        """`mass`, or its default."""
        return self.mass or DENSITY * self.shape.volume * float(np.prod(self.scale))

    @property
    def vertices(self) -> np.ndarray:
        """The collision shape's vertices in the world frame, shape (V, 3)."""
        return Rotation.from_quat(self.pose[3:]).apply(self.shape.vertices * self.scale) + self.pose[:3]

    def translate(self, offset: np.ndarray) -> Body:
        """Return a copy translated by `offset` meters, shape (3,)."""
        return replace(self, pose=np.concatenate([self.pose[:3] + offset, self.pose[3:]]))


@dataclass(frozen=True, eq=False)
class Pour:
    """How a scene's objects are poured: in order, each at its own (x, y), from just above the pile."""

    floor: Floor
    frame: tuple[Fixture, ...] = ()
    """Temporary walls, which are removed once the pile has formed."""


@dataclass(frozen=True, eq=False)
class Scene:
    """The objects and fixtures of one episode, and its target."""

    name: str
    bodies: tuple[Body, ...]
    target: int | TargetRule | None = None
    """An index into `bodies`, or the rule by which the target is sampled once the objects have settled."""
    target_color: str | None = None
    """The target's color class. If None, it is sampled."""
    fixtures: tuple[Fixture, ...] = ()
    """The static boxes among the objects. If empty, the robot uses its cell's."""
    redraw: Callable[[np.random.Generator], Scene] | None = None
    """Samples a replacement for a scene that settles without an eligible target."""
    is_cacheable: bool = False
    """Whether the same scene will be used again, as in evaluation, so that its settled poses are cached."""
    pour: Pour | None = None
    """If None, all objects are released together from their poses."""

    @property
    def target_name(self) -> str | None:
        """The segmenter's query: an everyday target's name, or a block's color class."""
        return self.bodies[self.target].name or self.target_color if isinstance(self.target, int) else None

    @property
    def poses(self) -> np.ndarray:
        """The pose of each body, shape (N, 7)."""
        return np.array([body.pose for body in self.bodies]).reshape(-1, 7)

    def with_poses(self, poses: np.ndarray) -> Scene:
        """Return a copy with the bodies at `poses`, shape (N, 7)."""
        bodies = (replace(body, pose=pose) for body, pose in zip(self.bodies, poses, strict=True))
        return replace(self, bodies=tuple(bodies))

    def without_overhead_fixtures(self) -> Scene:
        """Return a copy without the beams and ceilings that would hide it in a top-down rendering."""
        return replace(self, fixtures=tuple(fixture for fixture in self.fixtures if not is_overhead(fixture)))

    def rotate_and_translate(self, angle: float, about: np.ndarray, shift: np.ndarray) -> Scene:
        """Return a copy rotated by `angle` radians about the (x, y) point `about`, then moved by `shift`.

        The copy is not poured, because an axis-aligned frame cannot rotate with it.
        """
        rotation, pivot, poses = Rotation.from_rotvec([0, 0, angle]), np.append(about, 0), self.poses
        positions = rotation.apply(poses[:, :3] - pivot) + pivot + np.append(shift, 0)
        quaternions = (rotation * Rotation.from_quat(poses[:, 3:])).as_quat()
        return replace(self.with_poses(np.hstack([positions, quaternions])), pour=None)
