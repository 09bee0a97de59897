"""Poses, the table, fixtures and a scene's objects in CoppeliaSim."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import Fixture
from pushgrasp.scenes.scene import DENSITY, Body, Color
from pushgrasp.scenes.shapes import compute_hull_triangles
from pushgrasp.sim.coppelia.connection import RemoteSim
from pushgrasp.sim.rendering import DEFAULT_LOOK, FIXTURE_COLOR, TABLE_CENTER, TABLE_HALF_SIZE
from pushgrasp.sim.simulator import TABLE_FRICTION

_TABLE_THICKNESS = 0.1


def convert_pose_to_matrix(pose: ArrayLike) -> np.ndarray:
    """Return the (4, 4) matrix of `pose`, given as (x, y, z, qx, qy, qz, qw)."""
    values, matrix = np.asarray(pose, dtype=float), np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_quat(values[3:]).as_matrix(), values[:3]
    return matrix


def convert_matrix_to_pose(matrix: np.ndarray) -> np.ndarray:
    return np.append(matrix[:3, 3], Rotation.from_matrix(matrix[:3, :3]).as_quat())


def read_frame(sim: RemoteSim, handle: int, relative_to: int | None = None) -> np.ndarray:
    """Return the (4, 4) pose of `handle`, by default in the world. A joint's pose excludes its motion."""
    return convert_pose_to_matrix(
        sim.getObjectPose(handle, sim.handle_world if relative_to is None else relative_to)
    )


class SceneObject(NamedTuple):
    """One of the scene's objects."""

    handle: int
    offset: np.ndarray
    """(4, 4) the frame that CoppeliaSim gave the shape, in the body's frame."""

    def read_pose(self, sim: RemoteSim) -> np.ndarray:
        return convert_matrix_to_pose(read_frame(sim, self.handle) @ np.linalg.inv(self.offset))

    def set_pose(self, sim: RemoteSim, pose: np.ndarray) -> None:
        """Set the (7,) `pose`, which also zeroes the velocity."""
        sim.setObjectPose(
            self.handle, convert_matrix_to_pose(convert_pose_to_matrix(pose) @ self.offset), sim.handle_world
        )


def add_table(sim: RemoteSim) -> None:
    sizes = np.append(np.multiply(TABLE_HALF_SIZE, 2), _TABLE_THICKNESS)
    _add_static_box(sim, "table", (*TABLE_CENTER, -_TABLE_THICKNESS / 2), sizes, DEFAULT_LOOK.table)


def add_fixture(sim: RemoteSim, box: Fixture) -> int:
    return _add_static_box(
        sim, "fixture", np.add(box.min, box.max) / 2, np.subtract(box.max, box.min), FIXTURE_COLOR
    )


def add_scene_object(sim: RemoteSim, body: Body) -> SceneObject:
    """Add `body`. A cylinder becomes a prism, as an exact one would never stop without rolling friction."""
    if body.shape.primitive == "box":
        handle = sim.createPrimitiveShape(sim.primitiveshape_cuboid, body.shape.extent * body.scale, 0)
    else:
        hulls = [_add_hull(sim, part * body.scale) for part in body.shape.parts]
        handle = hulls[0] if len(hulls) == 1 else sim.groupShapes(hulls, False)
    sim.computeMassAndInertia(handle, DENSITY)
    sim.setShapeMass(handle, body.mass_kg)
    sim.setBoolProperty(handle, "dynamic", True)
    _make_respondable(sim, handle, body.color or (200, 200, 200), body.friction)
    return SceneObject(handle, read_frame(sim, handle))


def set_friction(sim: RemoteSim, handle: int, friction: float) -> None:
    # Bullet 2.78 reads the first, and later versions the second.
    for name in ("bullet.frictionOld", "bullet.friction"):
        sim.setFloatProperty(handle, name, friction)


def _add_static_box(sim: RemoteSim, alias: str, center: ArrayLike, sizes: np.ndarray, color: Color) -> int:
    box = sim.createPrimitiveShape(sim.primitiveshape_cuboid, sizes, 0)
    sim.setObjectAlias(box, alias)
    sim.setObjectPose(box, np.append(center, (0, 0, 0, 1)), sim.handle_world)
    _make_respondable(sim, box, color, TABLE_FRICTION)
    return int(box)


def _add_hull(sim: RemoteSim, points: np.ndarray) -> int:
    corners, indices = np.unique(compute_hull_triangles(points).reshape(-1, 3), axis=0, return_inverse=True)
    return int(sim.createShape(0, 0.0, corners.ravel(), indices.ravel()))


def _make_respondable(sim: RemoteSim, handle: int, color: Color, friction: float) -> None:
    sim.setBoolProperty(handle, "respondable", True)
    sim.setColorProperty(handle, "applyColor.diffuse", np.divide(color, 255))
    sim.setColorProperty(handle, "applyColor.specular", [0.0, 0.0, 0.0])
    set_friction(sim, handle, friction)
