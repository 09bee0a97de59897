"""Objects as convex outlines on the table."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

_OUTLINE_TOLERANCE = 0.0007


class Footprints(NamedTuple):
    """The projections onto the table of the P convex parts of N objects, in meters in the world frame."""

    vertices: np.ndarray
    """(P, V, 2) counterclockwise; part p uses the first `vertex_counts[p]`."""
    vertex_counts: np.ndarray
    object_indices: np.ndarray
    """(P,) the object index of each part."""
    part_heights: np.ndarray
    """(P,) heights."""
    centers: np.ndarray
    """(N, 2) centers of mass."""
    friction_forces: np.ndarray
    """(N,) proportional to mass times friction coefficient."""


def build_footprints(
    objects: Sequence[Sequence[np.ndarray]],
    centers: np.ndarray,
    friction_forces: np.ndarray,
    tolerance: float = _OUTLINE_TOLERANCE,
) -> Footprints | None:
    """Return the convex hulls of the (K, 3) points of each object's parts, simplified to `tolerance` meters.

    Returns None if an object has no area.
    """
    outlines, object_indices, heights = [], [], []
    for object_index, parts in enumerate(objects):
        for part in parts:
            hull = cv2.convexHull((1000 * part[:, :2]).astype(np.float32))
            if len(outline := cv2.approxPolyDP(hull, 1000 * tolerance, closed=True)[:, 0] / 1000) >= 3:
                outlines.append(outline)
                object_indices.append(object_index)
                heights.append(float(part[:, 2].max()))
    if len(set(object_indices)) < len(objects):
        return None
    vertex_counts = np.array([len(outline) for outline in outlines])
    vertices = np.zeros((len(outlines), max(vertex_counts.max(), 4), 2))
    vertices[np.arange(vertices.shape[1]) < vertex_counts[:, None]] = np.concatenate(outlines)
    return Footprints(
        vertices, vertex_counts, np.array(object_indices), np.array(heights), centers, friction_forces
    )
