"""A vision sensor, by OpenGL's rules: it looks along +z with +y up, and its first row is the lowest."""

import numpy as np

from pushgrasp.scenes.shapes import compute_hull_triangles
from pushgrasp.sim.raster import rasterize_triangles
from pushgrasp.sim.rendering import DEFAULT_LOOK, TriangleScene

COLOR_CODED = 2


def triangulate_shape(shape):
    return np.concatenate([compute_hull_triangles(part) for part in shape.parts])


def render_images(sensor, shapes):
    """Return (rows, columns, 3) uint8 RGB and (rows, columns) float32 depth in meters."""
    (columns, rows), (near, far, view_angle) = sensor.resolution, sensor.lens
    meshes = []
    for shape in shapes:
        pose, color = shape.get_world_pose(), np.multiply(shape.properties["applyColor.diffuse"], 255)
        meshes.append(
            TriangleScene.from_triangles(
                triangulate_shape(shape) @ pose[:3, :3].T + pose[:3, 3], color, shape.handle
            )
        )
    surfaces, camera_pose = TriangleScene.concatenate(meshes), sensor.get_world_pose()
    left, up, depth = np.moveaxis((surfaces.triangles - camera_pose[:3, 3]) @ camera_pose[:3, :3], -1, 0)
    focal = max(rows, columns) / 2 / np.tan(view_angle / 2)
    corners = np.stack(
        [(columns - 1) / 2 - focal * left / depth, (rows - 1) / 2 + focal * up / depth, 1 / depth], -1
    )
    corners[(depth < near).any(axis=1)] = 1
    inverse_depth, triangle_indices = rasterize_triangles(np.ascontiguousarray(corners), rows, columns)
    palette = surfaces.compute_shaded_colors(DEFAULT_LOOK, DEFAULT_LOOK.background)
    if sensor.properties["renderMode"] == COLOR_CODED:
        handles = np.append(surfaces.object_ids.astype(np.int32), 2**24 - 1)
        palette = (handles[:, None] >> np.array([0, 8, 16])).astype(np.uint8)
    return palette.take(triangle_indices, axis=0), (1 / np.maximum(inverse_depth, 1 / far)).astype("<f4")
