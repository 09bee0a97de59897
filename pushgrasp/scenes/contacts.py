"""Geometric queries between objects, which give the same result for every physics engine."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from pushgrasp.core.cell import Fixture
from pushgrasp.scenes.floor import Floor
from pushgrasp.scenes.placement import CLEARANCE
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import compute_arc_points, compute_box_corners, compute_sphere_points

CONTACT_DISTANCE = 0.001
"""Meters between two objects' collision shapes within which they touch."""
_SEPARATING_AXES = np.vstack(
    [
        compute_sphere_points(128)[:64],
        [0, 0, 1],
        np.insert(compute_arc_points(1.0, np.arange(0, 360, 15)), 2, 1e-9, axis=1),
    ]
)
"""Unit vectors with a positive z, shape (A, 3)."""
_CONSTRAINT_WEIGHT = 100.0


class PileSurface:
    """An upper bound on a floor, its obstacles and the objects on it, above which objects are released."""

    def __init__(self, floor: Floor, bodies: Sequence[Body] = ()) -> None:
        self._floor_height = floor.height
        solids = [*map(_get_corners, floor.obstacles), *(body.vertices for body in bodies)]
        self._supports = [(vertices @ _SEPARATING_AXES.T).max(axis=0) for vertices in solids]

    def lower_body(self, body: Body) -> Body:
        """Return `body` moved vertically to `CLEARANCE` above what is under it."""
        vertices = body.vertices
        projections = vertices @ _SEPARATING_AXES.T
        overlaps = np.reshape(self._supports, (-1, len(_SEPARATING_AXES))) - projections.min(axis=0)
        # The tolerance lets an object pass a wall at a distance of exactly CLEARANCE.
        rises = ((overlaps + CLEARANCE - 1e-6) / _SEPARATING_AXES[:, 2]).min(axis=1)
        rise = rises.max(initial=self._floor_height + CLEARANCE - vertices[:, 2].min())
        return body.translate(np.array([0, 0, rise]))

    def add_body(self, body: Body) -> Body:
        """Lower `body` onto the pile, add it to the pile, and return it."""
        body = self.lower_body(body)
        self._supports.append((body.vertices @ _SEPARATING_AXES.T).max(axis=0))
        return body


def find_touching_bodies(bodies: Sequence[Body]) -> np.ndarray:
    """Return whether each body is within `CONTACT_DISTANCE` of another, shape (N,)."""
    parts = [part for body in bodies for part in get_world_parts(body)]
    body_indices = np.repeat(np.arange(len(bodies)), [len(body.shape.parts) for body in bodies])
    lows, highs = (np.reshape([limit(part, axis=0) for part in parts], (-1, 3)) for limit in (np.min, np.max))
    boxes_overlap = (lows[:, None] < highs + CONTACT_DISTANCE).all(axis=2)
    touching = np.zeros(len(bodies), dtype=bool)
    for first, second in np.argwhere(
        boxes_overlap & boxes_overlap.T & (body_indices[:, None] < body_indices)
    ):
        pair = body_indices[[first, second]]
        if (
            not touching[pair].all()
            and compute_hull_distance(parts[first], parts[second]) <= CONTACT_DISTANCE
        ):
            touching[pair] = True
    return touching


def get_world_parts(body: Body) -> list[np.ndarray]:
    """Return the (V, 3) vertices of each convex part of `body` in the world frame."""
    return np.split(body.vertices, np.cumsum([len(part) for part in body.shape.parts])[:-1])


def compute_hull_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the distance between the convex hulls of two (V, 3) point sets; 0 if they overlap."""
    # The closest points are convex combinations of the vertices. The last two rows make each sum to 1.
    matrix = np.zeros((5, len(first) + len(second)))
    matrix[:3] = np.vstack([first - first[0], first[0] - second]).T
    matrix[3, : len(first)] = matrix[4, len(first) :] = _CONSTRAINT_WEIGHT
    return float(nnls(matrix, np.array([0, 0, 0, _CONSTRAINT_WEIGHT, _CONSTRAINT_WEIGHT]))[1])


def _get_corners(fixture: Fixture) -> np.ndarray:
    return compute_box_corners(np.subtract(fixture.max, fixture.min)) + np.add(fixture.max, fixture.min) / 2
