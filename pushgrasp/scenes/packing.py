"""The stable orientations of shapes, and the contact distance between their outlines."""

import functools
from dataclasses import dataclass, replace

import numba
import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import Shape

_MAX_TILT = np.radians(10)
_TALLEST_FRACTION = 0.95
_AXIS_ALIGNED_ROTATIONS = (
    Rotation.from_euler("xy", [(0, 0), (180, 0), (90, 0), (-90, 0), (0, 90), (0, -90)], degrees=True)
    .as_matrix()
    .round()
)


@dataclass(frozen=True, eq=False)
class RestingPose:
    """An axis-aligned orientation in which a shape rests on the table."""

    shape: Shape
    rotation: np.ndarray
    """World from the shape's frame, shape (3, 3); a rotation by multiples of 90°."""
    extent: np.ndarray
    """The sides of the bounding box along the world axes, shape (3,)."""
    outlines: tuple[np.ndarray, ...]
    """The counterclockwise (V, 2) projection of each convex part onto the table."""
    is_rectangular: bool
    """Whether the projection fills its bounding rectangle."""


@dataclass(frozen=True, eq=False)
class PlacedBody:
    """A body on the table, with the world outlines of its convex parts."""

    body: Body
    outlines: list[np.ndarray]

    @classmethod
    def create_at_origin(cls, resting_pose: RestingPose, body: Body, yaw: float) -> PlacedBody:
        """Return `body` on the table at the origin, in `resting_pose` rotated by `yaw` radians."""
        world_scale = np.abs(resting_pose.rotation @ body.scale)
        cos, sin = np.cos(yaw), np.sin(yaw)
        rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        quaternion = Rotation.from_matrix(rotation @ resting_pose.rotation).as_quat()
        pose = np.array([0, 0, resting_pose.extent[2] * world_scale[2] / 2, *quaternion])
        outlines = [(outline * world_scale[:2]) @ rotation[:2, :2].T for outline in resting_pose.outlines]
        return cls(replace(body, pose=pose), outlines)

    def translate(self, offset: np.ndarray) -> PlacedBody:
        """Return a copy translated by the (x, y) `offset`."""
        return PlacedBody(
            self.body.translate(np.append(offset, 0)), [outline + offset for outline in self.outlines]
        )

    def measure_width(self, axis: np.ndarray) -> float:
        """Return the extent along the (x, y) unit vector `axis`."""
        return float(np.ptp(np.concatenate(self.outlines) @ axis))

    def slide_toward(
        self,
        anchor: PlacedBody,
        side: np.ndarray,
        placed: list[PlacedBody],
        gap: float,
        rng: np.random.Generator,
    ) -> PlacedBody:
        """Return a copy slid toward `anchor` from the direction `side`, until `gap` meters from `placed`.

        Across that direction it is centered on `anchor`, flush with one of its edges, or offset at random.
        """
        lateral_axis = np.array([-side[1], side[0]])
        flush_offset = (anchor.measure_width(lateral_axis) - self.measure_width(lateral_axis)) / 2
        offset = rng.choice(
            [0, flush_offset, -flush_offset, rng.uniform(-0.02, 0.02)], p=[0.45, 0.2, 0.2, 0.15]
        )
        start = self.translate(anchor.body.pose[:2] + offset * lateral_axis)
        fixed_outlines = [outline for item in placed for outline in item.outlines]
        distance = compute_contact_distance(start.outlines, fixed_outlines, side)
        return start.translate((max(distance, 0.0) + gap) * side)


@functools.lru_cache(maxsize=256)
def compute_resting_poses(shape: Shape) -> tuple[RestingPose, ...]:
    """Return the stable axis-aligned orientations of `shape`, or all six if none is stable."""
    all_poses, stable_poses = [], []
    for rotation in _AXIS_ALIGNED_ROTATIONS:
        parts = [part @ rotation.T for part in shape.parts]
        hulls = [ConvexHull(part[:, :2]) for part in parts]
        outlines = tuple(hull.points[hull.vertices] for hull in hulls)
        extent = np.abs(rotation @ shape.extent)
        is_rectangular = sum(hull.volume for hull in hulls) > 0.95 * extent[0] * extent[1]
        all_poses.append(RestingPose(shape, rotation, extent, outlines, is_rectangular))
        vertices = np.concatenate(parts)
        support_points = vertices[vertices[:, 2] < vertices[:, 2].min() + 0.01 * shape.extent.max(), :2]
        support_points = support_points - (rotation @ shape.centroid)[:2]
        if (
            min(support_points.max(axis=0).min(), -support_points.min(axis=0).max())
            > 0.1 * shape.extent.min()
        ):
            stable_poses.append(all_poses[-1])
    return tuple(stable_poses or all_poses)


@functools.lru_cache(maxsize=4096)
def compute_stable_orientations(shape: Shape) -> tuple[Rotation, ...]:
    """Return the orientations in which `shape` does not tip at a tilt of about 5°, from lowest to tallest.

    Among the tallest, the last has the lowest center of mass: a cup on its base, not on its rim.
    """
    hull = ConvexHull(shape.vertices - shape.centroid)
    vertices = hull.points[hull.vertices]
    _, face_indices = np.unique(hull.equations.round(3), axis=0, return_index=True)
    down, height = hull.equations[face_indices, :3], -hull.equations[face_indices, 3]
    tangents = np.cross(down, np.eye(3)[np.abs(down).argmin(axis=1)])
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    frames = np.stack([tangents, np.cross(tangents, down), -down], axis=1)
    # The center of mass peaks halfway through a tilt that returns it to its height, so the limit is 2 × 5°.
    gravity_directions, heights = _sample_edge_rolls(hull)
    min_heights = np.array(
        [heights[gravity_directions @ normal > np.cos(_MAX_TILT)].min(initial=np.inf) for normal in down]
    )
    stable = np.flatnonzero((min_heights >= height - 1e-6) | (height == height.min()))
    extents = np.ptp(down[stable] @ vertices.T, axis=1)
    order = np.lexsort([-height[stable], np.minimum(extents, _TALLEST_FRACTION * extents.max())])
    return tuple(Rotation.from_matrix(frames[stable[order]]))


def _sample_edge_rolls(hull: ConvexHull) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) gravity directions as `hull` rolls over its edges, and the origin's (N,) heights."""
    normals = hull.equations[:, :3]
    face, side = np.nonzero(hull.neighbors > np.arange(len(normals))[:, None])
    start, end = normals[face], normals[hull.neighbors[face, side]]
    step_counts = 2 + (np.arccos((start * end).sum(axis=1).clip(-1, 1)) / np.radians(1.5)).astype(int)
    edge = np.repeat(np.arange(len(face)), step_counts)
    fraction = np.concatenate([np.linspace(0, 1, count) for count in step_counts])[:, None]
    down = (1 - fraction) * start[edge] + fraction * end[edge]
    down /= np.linalg.norm(down, axis=1, keepdims=True) + 1e-12
    return down, (down * hull.points[hull.simplices[face, side - 1]][edge]).sum(axis=1)


def compute_contact_distance(
    moving: list[np.ndarray], fixed: list[np.ndarray], direction: np.ndarray
) -> float:
    """Return the largest offset of the `moving` outlines along `direction` at which they touch `fixed`."""
    return max(
        _compute_max_overlap_offset(outline, obstacle, direction) for outline in moving for obstacle in fixed
    )


@numba.njit(cache=True)
def _compute_max_overlap_offset(moving: np.ndarray, fixed: np.ndarray, direction: np.ndarray) -> float:
    """Return the largest offset along `direction` at which two convex outlines overlap, or -inf.

    By the separating axis theorem, each edge's normal bounds the interval of such offsets.
    """
    min_offset, max_offset = -np.inf, np.inf
    for outline in (moving, fixed):
        for index in range(len(outline)):
            nx, ny = outline[index, 1] - outline[index - 1, 1], outline[index - 1, 0] - outline[index, 0]
            moving_projection, fixed_projection = (
                moving[:, 0] * nx + moving[:, 1] * ny,
                fixed[:, 0] * nx + fixed[:, 1] * ny,
            )
            low, high = (
                fixed_projection.min() - moving_projection.max(),
                fixed_projection.max() - moving_projection.min(),
            )
            rate = direction[0] * nx + direction[1] * ny
            if abs(rate) > 1e-12:
                min_offset, max_offset = (
                    max(min_offset, min(low / rate, high / rate)),
                    min(max_offset, max(low / rate, high / rate)),
                )
            elif low > -1e-9 or high < 1e-9:
                return -np.inf
    return max_offset if min_offset < max_offset else -np.inf
