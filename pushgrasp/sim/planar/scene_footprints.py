"""Convert between a scene's ground-truth poses and footprints. Only training has those poses."""

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.planar.footprints import Footprints, build_footprints

_MAX_RESTING_HEIGHT = 0.003


def compute_scene_footprints(scene: Scene, poses: np.ndarray) -> Footprints | None:
    """Return the footprints of the objects at the (N, 7) `poses`, or None unless all rest on the table."""
    if not np.isfinite(poses).all():
        return None
    objects, centers = [], []
    rotations = Rotation.from_quat(poses[:, 3:]).as_matrix()
    for body, rotation, position in zip(scene.bodies, rotations, poses[:, :3], strict=True):
        transform = (rotation * body.scale).T
        objects.append([part @ transform + position for part in body.shape.parts])
        centers.append((body.shape.centroid @ transform + position)[:2])
        if min(part[:, 2].min() for part in objects[-1]) > _MAX_RESTING_HEIGHT:
            return None
    friction_forces = np.array([body.mass_kg * body.friction for body in scene.bodies])
    return build_footprints(objects, np.array(centers), friction_forces)


def apply_planar_poses(poses: np.ndarray, footprints: Footprints, planar_poses: np.ndarray) -> np.ndarray:
    """Return the (N, 7) `poses` of `footprints`, moved to the (N, 3) `planar_poses` that `slide` returns."""
    rotations = Rotation.from_rotvec(planar_poses[:, 2:] * (0, 0, 1))
    before, after = (
        np.pad(centers, ((0, 0), (0, 1))) for centers in (footprints.centers, planar_poses[:, :2])
    )
    positions = rotations.apply(poses[:, :3] - before) + after
    return np.hstack([positions, (rotations * Rotation.from_quat(poses[:, 3:])).as_quat()])
