"""Rasterizing and shading the textured visual meshes of objects."""

from dataclasses import dataclass

import numba
import numpy as np

from pushgrasp.scenes.scene import Color
from pushgrasp.scenes.shapes import VisualMesh
from pushgrasp.sim.raster import NEAR_PLANE_DEPTH, rasterize_mesh


@dataclass(frozen=True, eq=False)
class MeshInstance:
    """An object's visual mesh at the object's pose."""

    mesh: VisualMesh
    linear_transform: np.ndarray
    """The rotation and scale from the shape's frame to the world's, shape (3, 3)."""
    position: np.ndarray
    object_id: int
    color: Color | None
    """A uniform color that replaces the texture."""


class RasterizedMesh:
    """A mesh instance rasterized into `z_buffer` and `face_indices`, with faces numbered from `first_index`.

    `projection`, shape (3, 4), maps a world point to (column, row, height). If `is_perspective`, rows run
    downward and it maps the point to (column, row, 1) × depth.
    """

    def __init__(
        self,
        instance: MeshInstance,
        projection: np.ndarray,
        is_perspective: bool,
        first_index: int,
        z_buffer: np.ndarray,
        face_indices: np.ndarray,
    ) -> None:
        self._instance, self._is_perspective, self._first_index = instance, is_perspective, first_index
        self._winding = slice(None, None, -1 if is_perspective else 1)
        linear = projection[:, :3]
        self._points, self._bounds = _project_vertices(
            instance.mesh.vertices,
            linear @ instance.linear_transform,
            linear @ instance.position + projection[:, 3],
            is_perspective,
        )
        rasterize_mesh(
            self._points, instance.mesh.faces[:, self._winding], first_index, z_buffer, face_indices
        )

    def shade_pixels(
        self,
        face_indices: np.ndarray,
        lighting: np.ndarray,
        color: np.ndarray,
        object_ids: np.ndarray,
        stride: int,
    ) -> None:
        """Write `color` and `object_ids` at the pixels where this mesh is visible.

        Each of those pixels spans `stride` × `stride` rasterized ones. The rows of `lighting`, shape (3, 3),
        are the direction to the light, the ambient RGB gain and the diffuse RGB gain.
        """
        instance, mesh = self._instance, self._instance.mesh
        is_textured = instance.color is None
        left, top, right, bottom = (self._bounds / stride).clip(0, 1e6).astype(int) + np.array([0, 0, 2, 2])
        window = np.s_[top:bottom, left:right]
        _shade_pixels(
            face_indices[window],
            self._first_index,
            (left * stride + (stride - 1) / 2, top * stride + (stride - 1) / 2, float(stride)),
            self._points,
            mesh.faces[:, self._winding],
            mesh.normals,
            np.linalg.inv(instance.linear_transform),
            mesh.texels[:, self._winding] if is_textured else np.zeros_like(mesh.texels)[:, self._winding],
            mesh.texture if is_textured else np.array([[instance.color]], np.uint8),
            self._is_perspective,
            lighting,
            color[window],
            object_ids[window],
            instance.object_id,
        )


@numba.njit(cache=True, fastmath=True)
def _project_vertices(
    vertices: np.ndarray, linear: np.ndarray, offset: np.ndarray, is_perspective: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return (column, row, z) per vertex, zero inside the near plane, and (left, top, right, bottom)."""
    points = np.zeros((len(vertices), 3))
    left, top, right, bottom = 1e9, 1e9, -1e9, -1e9
    for index in range(len(vertices)):
        x, y, z = vertices[index, 0], vertices[index, 1], vertices[index, 2]
        column = linear[0, 0] * x + linear[0, 1] * y + linear[0, 2] * z + offset[0]
        row = linear[1, 0] * x + linear[1, 1] * y + linear[1, 2] * z + offset[1]
        z_value = linear[2, 0] * x + linear[2, 1] * y + linear[2, 2] * z + offset[2]
        if is_perspective:
            if z_value < NEAR_PLANE_DEPTH:
                continue
            z_value = 1 / z_value
            column, row = column * z_value, row * z_value
        points[index, 0], points[index, 1], points[index, 2] = column, row, z_value
        left, top, right, bottom = min(left, column), min(top, row), max(right, column), max(bottom, row)
    return points, np.array([left, top, right, bottom])


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _shade_pixels(
    face_indices: np.ndarray,
    first_index: int,
    grid: tuple[float, float, float],
    points: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    normal_transform: np.ndarray,
    texels: np.ndarray,
    texture: np.ndarray,
    is_perspective: bool,
    lighting: np.ndarray,
    color: np.ndarray,
    object_ids: np.ndarray,
    object_id: int,
) -> None:
    """Sample and light the texture. `grid` is the rasterized (column, row) of pixel 0, and the stride."""
    for row in range(face_indices.shape[0]):
        for column in range(face_indices.shape[1]):
            if not 0 <= face_indices[row, column] - first_index < len(faces):
                continue
            # Unsigned indices skip the test for negative ones.
            face = np.uint32(face_indices[row, column] - first_index)
            x, y = grid[0] + column * grid[2], grid[1] + row * grid[2]
            weight_sum, u, v, cosine, squared_norm = 1e-30, 0.0, 0.0, 0.0, 1e-30
            for corner in range(3):
                a, b = np.uint32(faces[face, (corner + 1) % 3]), np.uint32(faces[face, (corner + 2) % 3])
                weight = (points[a, 0] - x) * (points[b, 1] - y) - (points[a, 1] - y) * (points[b, 0] - x)
                weight = max(weight, 1e-12) * (points[faces[face, corner], 2] if is_perspective else 1.0)
                weight_sum += weight
                u, v = u + weight * texels[face, corner, 0], v + weight * texels[face, corner, 1]
                component = 0.0
                for axis in range(3):
                    component += normals[face, axis] * normal_transform[axis, corner]
                cosine += component * lighting[0, corner]
                squared_norm += component**2
            cosine = max(cosine, 0.0) / np.sqrt(squared_norm)
            texel_row, texel_column = int(v / weight_sum + 0.5), int(u / weight_sum + 0.5)
            for channel in range(3):
                gain = lighting[1, channel] + lighting[2, channel] * cosine
                color[row, column, channel] = min(texture[texel_row, texel_column, channel] * gain, 255.0)
            object_ids[row, column] = object_id
