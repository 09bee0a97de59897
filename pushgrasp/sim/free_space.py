"""Queries on the true geometry around the gripper: which motion may be skipped, and what is touched."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.control.collisions import stack_fixtures
from pushgrasp.control.solids import compute_overhang
from pushgrasp.core.action import PUSH_LENGTH, Point
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import VERTICAL_APPROACH, compute_gripper_pose
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.shapes import Shape, compute_box_corners, compute_hull_triangles
from pushgrasp.sim.clipping import (
    HIGH,
    LOW,
    UNBOUNDED,
    Corner,
    compute_clipped_bounds,
    compute_contact_height,
    find_deepest_mesh,
    transform_poses,
)

SKIP_MARGIN = 0.002
"""The distance before contact at which physics takes over from skipping, in meters."""
CONTACT_TOLERANCE = 0.001
"""The distance within which two surfaces are in contact, in meters."""
_UNIT_CUBE = compute_hull_triangles(compute_box_corners(np.ones(3)))


class Obstacle(NamedTuple):
    """What stopped a move."""

    kind: Literal["object", "fixture", "table"]
    number: int | None = None
    """The zero-based index into the scene's bodies or fixtures; None for the table."""


class CollisionMeshes:
    """The collision meshes of a scene's objects and then of its fixtures, each in its own frame."""

    def __init__(self, scene: Scene) -> None:
        meshes = [_get_collision_triangles(body.shape) * body.scale for body in scene.bodies]
        meshes += [_UNIT_CUBE * np.subtract(box.max, box.min) for box in scene.fixtures]
        self.triangles = np.concatenate([np.empty((0, 3, 3)), *meshes])
        self.starts = np.cumsum([0, *map(len, meshes)])
        self.radii = np.array([np.linalg.norm(mesh, axis=2).max() for mesh in meshes])
        centers = stack_fixtures(scene.fixtures).mean(axis=1)
        self.fixture_poses = np.hstack([centers, np.tile((0, 0, 0, 1), (len(centers), 1))])


class CollisionQuery:
    """The objects at (N, 7) `poses` and the fixtures, in a frame that is aligned with the gripper.

    The frame's x is the closing axis and its z is opposite to `approach`. Its origin is where the approach
    axis through `tip` meets the table, so that the fingertips are at (0, 0, `tip_height`).
    """

    def __init__(
        self,
        meshes: CollisionMeshes,
        poses: np.ndarray,
        gripper: Gripper,
        tip: ArrayLike,
        closing_yaw: float,
        approach: Point = VERTICAL_APPROACH,
    ) -> None:
        self._gripper, self._object_count = gripper, len(poses)
        self._axes = _compute_axes(closing_yaw, approach)
        x, y, z = np.asarray(tip, float).tolist()
        self.tip_height = z / -approach[2]
        origin = x + self.tip_height * approach[0], y + self.tip_height * approach[1]
        frames = transform_poses(np.concatenate([poses, meshes.fixture_poses]), *origin, self._axes)
        self._meshes = meshes.triangles, meshes.starts, meshes.radii, frames

    def compute_bounds(self, low: Corner = (-UNBOUNDED,) * 3, high: Corner = (UNBOUNDED,) * 3) -> np.ndarray:
        """Return the (N + F, 2, 3) bounds of each obstacle's surface inside a box; ±inf if it has none."""
        return compute_clipped_bounds(*self._meshes, low, high)

    def compute_free_height(self, opening: float, max_height: float) -> float:
        """Return the height in this frame from which, up to `max_height`, the gripper touches nothing."""
        height = CONTACT_TOLERANCE / self._axes[2, 2] + self._compute_table_height(opening) - SKIP_MARGIN
        # Only a fixture can be overhead: an object above the gripper also extends down to the table.
        max_heights = np.full(len(self._meshes[3]), max_height + SKIP_MARGIN)
        max_heights[: self._object_count] = UNBOUNDED
        boxes = np.array(self._gripper.compute_boxes(opening))
        return (
            compute_contact_height(self._meshes, boxes, SKIP_MARGIN, float(height), max_heights) + SKIP_MARGIN
        )

    def compute_free_stroke(self, stroke: np.ndarray) -> float:
        """Return the distance that the closed gripper can move along the (3,) world vector `stroke`."""
        shift_x, shift_y, shift_z = (self._axes @ stroke).tolist()
        table_clearance = (self.tip_height - self._compute_table_height(0.0)) * self._axes[2, 2]
        if table_clearance + min(stroke[2], 0.0) < CONTACT_TOLERANCE or abs(shift_y) < 1e-6:
            return 0.0
        # Each box is inflated by the components of the stroke along x and z, and swept along y.
        bottom = self.tip_height + min(shift_z, 0.0) - SKIP_MARGIN
        top = self.tip_height + max(shift_z, 0.0) + self._gripper.length + SKIP_MARGIN
        distance = PUSH_LENGTH + 2 * SKIP_MARGIN
        for box in self._gripper.compute_boxes(0.0):
            x, end = box.half_x + SKIP_MARGIN + abs(shift_x), distance + box.half_y
            low_y, high_y = (-box.half_y, end) if shift_y > 0 else (-end, box.half_y)
            bounds = self.compute_bounds((box.x - x, low_y, bottom + box.bottom), (box.x + x, high_y, top))
            nearest = bounds[:, LOW, 1] if shift_y > 0 else -bounds[:, HIGH, 1]
            distance = nearest.min(initial=end) - box.half_y
        return max(float(distance) - SKIP_MARGIN, 0.0) * math.hypot(shift_x, shift_y, shift_z) / abs(shift_y)

    def compute_free_opening(self, opening: float) -> float:
        """Return the gap to which the fingers can close from `opening` without contact."""
        half_gap, top = 0.0, self.tip_height + self._gripper.length
        for box in self._gripper.compute_finger_boxes(opening):
            x, y = box.x + box.half_x, box.half_y + SKIP_MARGIN
            bounds = self.compute_bounds((-x, -y, self.tip_height + box.bottom - SKIP_MARGIN), (x, y, top))
            half_gap = max(half_gap, bounds[:, HIGH, 0].max(initial=0), -bounds[:, LOW, 0].min(initial=0))
        return min(2 * float(half_gap) + SKIP_MARGIN, opening)

    def compute_spans_between_fingers(self, opening: float, inset: float = -CONTACT_TOLERANCE) -> np.ndarray:
        """Return the (2, N) minimum and maximum x of each object's part between the fingers; ±inf if none.

        Parts within `inset` of the fingers' edges are excluded.
        """
        spans, z = [], self.tip_height
        for box in self._gripper.compute_finger_boxes(opening):
            x, y = opening / 2 + CONTACT_TOLERANCE, box.half_y - inset
            spans.append(self.compute_bounds((-x, -y, z + box.bottom + inset), (x, y, z + box.top))[..., 0])
        pad, knuckle = (span[: self._object_count].T for span in spans)
        return np.array([np.minimum(pad[LOW], knuckle[LOW]), np.maximum(pad[HIGH], knuckle[HIGH])])

    def find_pinched_objects(self, opening: float) -> np.ndarray:
        """Return whether each object touches the inner face of a finger, shape (N,)."""
        low, high = self.compute_spans_between_fingers(opening)
        return np.maximum(-low, high) > opening / 2 - SKIP_MARGIN

    def find_obstacle(self, opening: float, direction: np.ndarray) -> Obstacle | None:
        """Return what the gripper presses on as it moves along the (3,) world vector `direction`.

        That is the obstacle that penetrates deepest into the gripper after a further small displacement. If
        there is none, it is the nearest one on any side.
        """
        x, y, z = (self._axes @ direction * (SKIP_MARGIN / math.hypot(*direction))).tolist()
        table_clearance = (self.tip_height - self._compute_table_height(opening)) * self._axes[2, 2]
        boxes, count = np.array(self._gripper.compute_boxes(opening)), self._object_count
        for margin in (-CONTACT_TOLERANCE / 2, CONTACT_TOLERANCE, 2 * SKIP_MARGIN, 10 * SKIP_MARGIN):
            if (index := find_deepest_mesh(self._meshes, boxes, (x, y, z + self.tip_height), margin)) >= 0:
                return Obstacle("object", index) if index < count else Obstacle("fixture", index - count)
            if table_clearance < max(margin, 0.0) + CONTACT_TOLERANCE / 2:
                return Obstacle("table")
        return None

    def _compute_table_height(self, opening: float) -> float:
        """Return the `tip_height` at which the lowest corner of the gripper touches the table."""
        return compute_overhang(self._gripper, opening, self._axes[:, 2]) / self._axes[2, 2]


def _compute_axes(closing_yaw: float, approach: Point) -> np.ndarray:
    """Return the world directions of a `CollisionQuery`'s x, y and z axes, as the rows of a (3, 3) array."""
    if approach == VERTICAL_APPROACH:
        cos, sin = math.cos(closing_yaw), math.sin(closing_yaw)
        return np.array([(cos, sin, 0.0), (-sin, cos, 0.0), (0.0, 0.0, 1.0)])
    return np.ascontiguousarray(
        (compute_gripper_pose((0, 0, 0), closing_yaw, approach)[:3, :3] * (1, -1, -1)).T
    )


def _get_collision_triangles(shape: Shape) -> np.ndarray:
    if shape.primitive != "sphere":
        return shape.triangles
    # An engine's exact sphere extends beyond the faces of its inscribed mesh.
    return shape.triangles * shape.extent[0] / 2 / np.linalg.norm(shape.triangles.mean(axis=1), axis=1).min()
