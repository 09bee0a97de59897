"""Footprints from a heightmap that has been segmented."""

import cv2
import numpy as np

from pushgrasp.sim.planar.footprints import Footprints, build_footprints

MAX_CONCAVITY = 0.004
"""An outline is split at any concavity deeper than this many meters."""
MAX_SPLIT_DEPTH = 3


def compute_segment_footprints(
    labels: np.ndarray, height: np.ndarray, origin: np.ndarray, resolution: float
) -> Footprints | None:
    """Return the footprints of the segments in the uint8 image `labels`, in order from label 1.

    `height` and `resolution` are in meters, and `origin` is the world (x, y) of the first pixel's center.
    A segment of under 4 pixels is omitted; if that is label 1, the result is None.
    """
    objects, centers, friction_forces = [], [], []
    for label in range(1, int(labels.max()) + 1):
        mask = (labels == label).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        outline = max(contours, key=len, default=None)
        if outline is None or (moments := cv2.moments(outline))["m00"] < 4:
            if label == 1:
                return None
            continue
        center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        top = float(height[mask.view(bool)].max())
        parts = _split_convex(origin + resolution * outline[:, 0], MAX_SPLIT_DEPTH)
        objects.append([np.column_stack([part, np.full(len(part), top)]) for part in parts])
        centers.append(origin + resolution * center)
        friction_forces.append(moments["m00"] * top)
    return (
        build_footprints(objects, np.array(centers), np.array(friction_forces), 0.6 * resolution)
        if objects
        else None
    )


def _split_convex(points: np.ndarray, max_depth: int) -> list[np.ndarray]:
    """Split the (K, 2) `points` of an outline into approximately convex subsets."""
    hull = cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)
    if len(hull) < 3 or not max_depth:
        return [points]
    tangents = np.concatenate([hull[1:], hull[:1]]) - hull
    tangents /= np.hypot(*tangents.T)[:, None]
    normals = tangents[:, ::-1] * (-1, 1)
    depths = points @ normals.T - (hull * normals).sum(axis=1)
    concavities, edges = depths.min(axis=1), depths.argmin(axis=1)
    if concavities.max() < MAX_CONCAVITY:
        return [points]
    # Split at the center of the deepest stretch; a split along a side would leave it in both halves.
    is_deepest = (concavities > concavities.max() - MAX_CONCAVITY / 4) & (
        edges == edges[concavities.argmax()]
    )
    offsets = (points - points[is_deepest].mean(axis=0)) @ tangents[edges[concavities.argmax()]]
    halves = (points[offsets > -MAX_CONCAVITY / 3], points[offsets < MAX_CONCAVITY / 3])
    return [part for half in halves for part in _split_convex(half, max_depth - 1)]
