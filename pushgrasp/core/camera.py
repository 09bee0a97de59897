"""Pinhole cameras and their frames. The optical frame has x right, y down and z forward."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.workspace import Workspace


@dataclass(frozen=True, eq=False)
class Camera:
    """A pinhole camera. Pixel (u, v) = (column, row) has its center at integer coordinates, as in OpenCV."""

    intrinsics: np.ndarray
    """(3, 3)."""
    world_from_camera: np.ndarray
    """(4, 4) rigid transform, in meters."""
    shape: tuple[int, int] = (480, 640)
    """(rows, columns)."""

    @classmethod
    def looking_at(
        cls,
        eye: ArrayLike,
        point: ArrayLike,
        up: ArrayLike,
        focal: float,
        shape: tuple[int, int] = (480, 640),
    ) -> Camera:
        """Return a camera at `eye` with `point` at the center of its image and `up` toward the top."""
        forward = np.subtract(point, eye, dtype=float)
        right = np.cross(forward, np.asarray(up, dtype=float))
        axes = np.column_stack([right, np.cross(forward, right), forward])
        pose = np.eye(4)
        pose[:3, :3] = axes / np.linalg.norm(axes, axis=0)
        pose[:3, 3] = eye
        rows, columns = shape
        return cls(
            np.array([[focal, 0, (columns - 1) / 2], [0, focal, (rows - 1) / 2], [0, 0, 1]]), pose, shape
        )

    def project(self, points: ArrayLike) -> np.ndarray:
        """Return the (u, v, depth) of the (..., 3) world `points`."""
        local = (np.asarray(points) - self.world_from_camera[:3, 3]) @ self.world_from_camera[:3, :3]
        pixels = local @ self.intrinsics.T
        pixels[..., :2] /= pixels[..., 2:]
        return pixels


@dataclass(frozen=True, eq=False)
class Frame:
    """One RGB-D image."""

    camera: Camera
    color: np.ndarray
    """(H, W, 3) uint8 RGB."""
    depth: np.ndarray
    """(H, W) float32 meters along the optical axis; NaN where missing."""
    objects: np.ndarray | None = None
    """(H, W) int16 index of the scene's object at each pixel, -1 for none. Only simulators set it."""


def create_standard_cameras(workspace: Workspace) -> tuple[Camera, Camera]:
    """Return the overhead camera, and the one at 45° that faces the robot across the workspace."""
    center = np.append(workspace.centre, 0.0)
    overhead = Camera.looking_at(center + np.array([0, 0, 1.3]), center, (0, 1, 0), focal=1280.0)
    oblique = Camera.looking_at(center + np.array([0.6, 0, 0.6]), center, (0, 0, 1), focal=920.0)
    return overhead, oblique
