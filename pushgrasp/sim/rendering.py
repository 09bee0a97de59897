"""Rendering a scene's geometry to camera frames and exact heightmaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.colors import NEUTRAL_COLORS
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.scenes.scene import Color, Scene
from pushgrasp.scenes.shapes import compute_box_corners, compute_hull_triangles
from pushgrasp.sim.raster import NEAR_PLANE_DEPTH, downsample_buffers, look_up_faces, rasterize_triangles
from pushgrasp.sim.texturing import MeshInstance, RasterizedMesh

TABLE_CENTER = (0.0, 0.0)
TABLE_HALF_SIZE = (1.3, 1.3)
"""In meters. The table extends beyond the arm's reach, so it lies under any cell's workspace."""
FIXTURE_COLOR = (150, 152, 158)
_BOX = compute_hull_triangles(compute_box_corners(1.0) + 0.5)
_SQUARE_TRIANGLES = np.array([[(-1, -1), (1, -1), (1, 1)], [(-1, -1), (1, 1), (-1, 1)]])
_TABLE = np.insert(_SQUARE_TRIANGLES * TABLE_HALF_SIZE + TABLE_CENTER, 2, 0, axis=2)


@dataclass(frozen=True)
class Look:
    """The lighting, and the colors of the table and the background."""

    table: Color = (58, 60, 66)
    background: Color = (236, 238, 241)
    light: tuple[float, float, float] = (0.35, -0.25, 0.9)
    """The direction to the light, in the world frame."""
    ambient: float = 0.55
    diffuse: float = 0.5
    tint: tuple[float, float, float] = (1.0, 1.0, 1.0)


DEFAULT_LOOK = Look()


@dataclass(frozen=True, eq=False)
class TriangleScene:
    """Colored collision triangles in the world frame, and the visual meshes that replace some in images."""

    triangles: np.ndarray
    """Corners in meters, counterclockwise seen from outside, shape (T, 3, 3)."""
    colors: np.ndarray
    """The RGB color of each triangle before lighting, shape (T, 3)."""
    object_ids: np.ndarray
    """The index of each triangle's body in the scene, or -1, shape (T,), int16."""
    meshes: tuple[MeshInstance, ...] = ()

    @classmethod
    def from_triangles(cls, triangles: np.ndarray, color: Color, owner: int = -1) -> TriangleScene:
        """Return `triangles`, shape (T, 3, 3), with one `color` and one `owner`."""
        return cls(triangles, np.tile(color, (len(triangles), 1)), np.full(len(triangles), owner, np.int16))

    @classmethod
    def concatenate(cls, groups: Sequence[TriangleScene]) -> TriangleScene:
        """Return the concatenation of `groups`."""
        return cls(
            np.concatenate([group.triangles for group in groups]),
            np.concatenate([group.colors for group in groups]),
            np.concatenate([group.object_ids for group in groups]),
            tuple(instance for group in groups for instance in group.meshes),
        )

    @classmethod
    def from_scene(cls, scene: Scene, poses: np.ndarray | None = None) -> TriangleScene:
        """Return the fixtures, and the bodies at `poses`, shape (N, 7). A NaN pose omits its body."""
        poses = scene.poses if poses is None else poses
        present = np.flatnonzero(np.isfinite(poses[:, 0]))
        boxes = [_BOX * np.subtract(box.max, box.min) + box.min for box in scene.fixtures]
        fixtures = cls.from_triangles(np.reshape(boxes, (-1, 3, 3)), FIXTURE_COLOR)
        if not len(present):
            return fixtures
        bodies = [scene.bodies[index] for index in present]
        rotations = Rotation.from_quat(poses[present, 3:]).as_matrix()
        triangles = [
            body.shape.triangles.reshape(-1, 3) @ (rotation * body.scale).T + position
            for body, rotation, position in zip(bodies, rotations, poses[present, :3], strict=True)
        ]
        counts = [len(corners) // 3 for corners in triangles]
        colors = np.repeat([body.color or NEUTRAL_COLORS[0] for body in bodies], counts, axis=0)
        object_ids = np.repeat(present, counts).astype(np.int16)
        meshes = tuple(
            MeshInstance(
                body.shape.visual_mesh, rotation * body.scale, poses[index, :3].copy(), int(index), body.color
            )
            for index, body, rotation in zip(present, bodies, rotations, strict=True)
            if body.shape.visual_mesh is not None
        )
        return cls.concatenate(
            [cls(np.concatenate(triangles).reshape(-1, 3, 3), colors, object_ids, meshes), fixtures]
        )

    def compute_shaded_colors(self, look: Look, background: Color) -> np.ndarray:
        """Return the shaded colors, shape (T + 1, 3), uint8. The last row is `background`."""
        first, second, third = self.triangles.transpose(1, 0, 2)
        normals = np.cross(second - first, third - first)
        cosines = (
            normals @ look.light / (np.linalg.norm(normals, axis=1) * np.linalg.norm(look.light) + 1e-30)
        )
        shade = look.ambient + look.diffuse * cosines.clip(0)
        return np.vstack([self.colors * shade[:, None] * look.tint, background]).clip(0, 255).astype(np.uint8)

    def drop_replaced_triangles(self) -> TriangleScene:
        """Return these surfaces without the collision triangles of bodies that have a visual mesh."""
        if not self.meshes:
            return self
        is_kept = ~np.isin(self.object_ids, [instance.object_id for instance in self.meshes])
        return TriangleScene(
            self.triangles[is_kept], self.colors[is_kept], self.object_ids[is_kept], self.meshes
        )


def render_frame(surfaces: TriangleScene, camera: Camera, look: Look = DEFAULT_LOOK) -> Frame:
    """Return the frame that `camera` captures of `surfaces` and the table, clipped at the near plane."""
    world = TriangleScene.concatenate(
        [surfaces.drop_replaced_triangles(), TriangleScene.from_triangles(_TABLE, look.table)]
    )
    projection = camera.intrinsics @ np.linalg.inv(camera.world_from_camera)[:3]
    world = _clip_near_plane(world, projection[2])
    # Rows run downward, which makes a front-facing triangle clockwise.
    corners = camera.project(world.triangles[:, ::-1])
    corners[..., 2] = 1 / corners[..., 2]
    z_buffer, face_indices = rasterize_triangles(np.ascontiguousarray(corners), *camera.shape)
    meshes = _rasterize_meshes(world, projection, True, z_buffer, face_indices)
    z_buffer[face_indices < 0] = np.nan
    color, object_ids = _shade_pixels(world, meshes, face_indices, look, look.background)
    return Frame(camera, color, 1 / z_buffer, object_ids)


def _clip_near_plane(surfaces: TriangleScene, depth_row: np.ndarray) -> TriangleScene:
    """Clip `surfaces` at the near plane. `depth_row`, shape (4,), maps a homogeneous point to its depth."""
    distances = surfaces.triangles @ depth_row[:3] + depth_row[3] - NEAR_PLANE_DEPTH
    if (distances > 0).all():
        return surfaces
    is_unclipped = (distances > 0).all(axis=1)
    groups, source_indices = [surfaces.triangles[is_unclipped]], np.flatnonzero(is_unclipped).tolist()
    for index in np.flatnonzero((distances > 0).any(axis=1) & ~is_unclipped):
        corners, corner_distances, polygon = surfaces.triangles[index], distances[index], []
        for start, end in ((0, 1), (1, 2), (2, 0)):
            polygon += [corners[start]] * int(corner_distances[start] > 0)
            if (corner_distances[start] > 0) != (corner_distances[end] > 0):
                fraction = corner_distances[start] / (corner_distances[start] - corner_distances[end])
                polygon.append(corners[start] + fraction * (corners[end] - corners[start]))
        groups.append(np.array([(polygon[0], *pair) for pair in pairwise(polygon[1:])]))
        source_indices += [int(index)] * len(groups[-1])
    return TriangleScene(
        np.concatenate(groups),
        surfaces.colors[source_indices],
        surfaces.object_ids[source_indices],
        surfaces.meshes,
    )


def _rasterize_meshes(
    surfaces: TriangleScene,
    projection: np.ndarray,
    is_perspective: bool,
    z_buffer: np.ndarray,
    face_indices: np.ndarray,
) -> list[RasterizedMesh]:
    first_indices = accumulate(
        (len(instance.mesh.faces) for instance in surfaces.meshes), initial=len(surfaces.triangles)
    )
    return [
        RasterizedMesh(instance, projection, is_perspective, first_index, z_buffer, face_indices)
        for instance, first_index in zip(surfaces.meshes, first_indices, strict=False)
    ]


def _shade_pixels(
    surfaces: TriangleScene,
    meshes: list[RasterizedMesh],
    face_indices: np.ndarray,
    look: Look,
    background: Color,
    stride: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the color and the object id of each pixel, from the index of its visible triangle."""
    color, object_ids = look_up_faces(
        face_indices,
        surfaces.compute_shaded_colors(look, background),
        np.append(surfaces.object_ids, np.int16(-1)),
    )
    lighting = np.vstack(
        [np.divide(look.light, np.linalg.norm(look.light)), np.outer((look.ambient, look.diffuse), look.tint)]
    )
    for mesh in meshes:
        mesh.shade_pixels(face_indices, lighting, color, object_ids, stride)
    return color, object_ids


def render_heights(triangles: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, np.ndarray]:
    """Return the height at the center of each pixel of `workspace`, and the index of its triangle, or -1."""
    corners = triangles.copy()
    corners[..., :2] = workspace.to_pixel(triangles[..., :2])[..., ::-1]
    return rasterize_triangles(corners, *workspace.shape)


def render_overhead(
    surfaces: TriangleScene, workspace: Workspace, target: int | None
) -> tuple[Observation, np.ndarray]:
    """Return the exact top-down observation, and the index of the top body, or -1, shape (H, W).

    A pixel takes the highest of four samples, just as it takes the highest of the cameras' points.
    """
    supersampled = Workspace(workspace.x, workspace.y, workspace.resolution / 2)
    projection = np.diag([1 / supersampled.resolution, 1 / supersampled.resolution, 1, 1])[:3]
    projection[:2, 3] = supersampled.to_pixel((0, 0))[::-1]
    surfaces = surfaces.drop_replaced_triangles()
    buffers = render_heights(surfaces.triangles, supersampled)
    meshes = _rasterize_meshes(surfaces, projection, False, *buffers)
    height, face_indices = downsample_buffers(*buffers)
    color, object_ids = _shade_pixels(
        surfaces, meshes, face_indices, DEFAULT_LOOK, DEFAULT_LOOK.table, stride=2
    )
    mask = np.zeros_like(object_ids, dtype=bool) if target is None else object_ids == target
    return Observation(workspace, height, color, mask), object_ids
