"""RANSAC fitting of boundary planes: floors and walls, which have almost no points behind them."""

import math
from typing import NamedTuple

import numba
import numpy as np

SEARCH_RADII = (0.25, 0.4, 0.6)
"""Radii around the target in meters. Tables are finite and depth images warp them, so small ones go first."""
MAX_LEVEL_ANGLE = math.radians(15)
"""The maximum angle between a level plane's normal and the up direction."""
MIN_SCORE, CONCLUSIVE_SCORE = 0.1, 0.25
"""The minimum `Plane.score` of a level plane, and the score at which no larger radius is searched."""
MIN_BOUNDARY_SCORE = 0.025
"""The minimum `Plane.score` of a result of `find_boundary_planes`."""
MIN_PLANE_ANGLE = math.radians(20)
"""Planes whose normals differ by less are treated as parallel."""
MAX_PLANE_COUNT = 6
_WEIGHT_RADIUS = 0.125
_SAMPLE_COUNT, _HYPOTHESIS_COUNT, _NEIGHBOR_COUNT = 3000, 500, 40
_OUTLIER_RANGE = 0.12
"""Points up to this many meters behind a plane count against it. Deeper ones lie beyond its edge."""
_OUTLIER_WEIGHT = 4


class Plane(NamedTuple):
    """The plane normal · point + offset = 0 in the optical frame, with the normal toward the camera."""

    normal: np.ndarray
    offset: float
    score: float
    """The fraction of inliers, minus a penalty for points behind the plane."""

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distance of each of the (..., 3) `points`, positive on the camera's side."""
        return points @ self.normal + self.offset


def compute_inlier_tolerance(target: np.ndarray) -> float:
    """Return the inlier distance in meters, which grows with the squared depth of the (3,) `target`."""
    return 0.004 * max(1.0, float(target[2]) ** 2)


def fit_level_plane(points: np.ndarray, target: np.ndarray, up: np.ndarray) -> Plane | None:
    """Return the best plane below `target` whose normal is close to `up`, or None if none is visible.

    All arguments are in the optical frame: (N, 3) `points`, the (3,) `target` and the unit vector `up`.
    """
    distances = _compute_distances(points, target)
    results = []
    for radius in SEARCH_RADII:
        sample = _sample_points(points, distances < radius)
        if (hypotheses := _score_hypotheses(sample, target, compute_inlier_tolerance(target), up)) is None:
            continue
        normals, offsets, scores, sharp_scores = hypotheses
        if scores[best := np.where(scores >= MIN_SCORE, sharp_scores, -np.inf).argmax()] >= MIN_SCORE:
            results.append((Plane(normals[best], offsets[best], sharp_scores[best]), sample))
            if sharp_scores[best] >= CONCLUSIVE_SCORE:
                break
    if not results:
        return None
    return _refine_plane(*max(results, key=lambda result: result[0].score), target, _WEIGHT_RADIUS)


def find_boundary_planes(points: np.ndarray, target: np.ndarray) -> list[Plane]:
    """Return the mutually non-parallel boundary planes near the (3,) `target` among the (N, 3) `points`."""
    distances = _compute_distances(points, target)
    planes: list[Plane] = []
    # Distant surfaces are included, and the sensor's noise and warping are larger there.
    tolerance = 1.75 * compute_inlier_tolerance(target)

    def is_new_direction(normals: np.ndarray) -> np.ndarray:
        known_normals = np.reshape([plane.normal for plane in planes], (-1, 3))
        return (normals @ known_normals.T < math.cos(MIN_PLANE_ANGLE)).all(axis=1)

    for radius in SEARCH_RADII[1:]:
        sample = _sample_points(points, distances < radius)
        if (hypotheses := _score_hypotheses(sample, target, tolerance)) is None:
            continue
        normals, offsets, _, scores = hypotheses
        while len(planes) < MAX_PLANE_COUNT:
            scores[~is_new_direction(normals)] = -np.inf
            if scores[best := scores.argmax()] < MIN_BOUNDARY_SCORE:
                break
            plane = _refine_plane(Plane(normals[best], offsets[best], scores[best]), sample, target, np.inf)
            scores[best] = -np.inf
            if is_new_direction(plane.normal[None])[0]:
                planes.append(plane)
        if max((plane.score for plane in planes), default=0) >= CONCLUSIVE_SCORE:
            break
    return planes


def _compute_distances(points: np.ndarray, target: np.ndarray) -> np.ndarray:
    offsets = points - target
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def _sample_points(points: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(is_candidate)
    count = min(len(indices), _SAMPLE_COUNT)
    return points[indices[np.random.default_rng(0).choice(len(indices), count, replace=False)]]


def _score_hypotheses(
    sample: np.ndarray, target: np.ndarray, tolerance: float, up: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the normals, offsets, scores and sharpness-corrected scores of planes through random triples.

    With `up`, only level planes are scored. Returns None if `sample` is too small or no plane is valid.
    """
    if len(sample) < 100:
        return None
    rng = np.random.default_rng(0)
    triples = rng.integers(len(sample), size=(3, _HYPOTHESIS_COUNT))
    # Three independent points rarely lie on one small plane, so further triples are drawn locally.
    local = triples[:, ::2].copy()
    pools = rng.integers(len(sample), size=(local.shape[1], _NEIGHBOR_COUNT))
    x, y, z = (values.take(pools) - values.take(local[0])[:, None] for values in sample.T)
    order = np.sqrt(x * x + y * y + z * z).argsort(axis=1)
    local[1:] = np.take_along_axis(pools, order[:, :2], axis=1).T
    first, second, third = sample[np.hstack([triples, local])]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
    offsets = -(normals * first).sum(axis=1)
    normals, offsets = normals * np.sign(offsets)[:, None], np.abs(offsets)
    # A plane that the camera sees edge-on consists of flying points along a depth discontinuity.
    is_valid = (offsets >= 0.15 * target[2]) & (normals @ target + offsets >= -3 * tolerance)
    if up is not None:
        is_valid &= normals @ up > math.cos(MAX_LEVEL_ANGLE)
    if not is_valid.any():
        return None
    normals, offsets = normals[is_valid], offsets[is_valid]
    counts = _count_points(np.ascontiguousarray(sample.T), normals, offsets, np.float32(tolerance))
    inlier_fractions, margin_fractions, outlier_fractions = counts / len(sample)
    # The tops of packed blocks are coplanar too, but the table is visible below their plane.
    scores = inlier_fractions - _OUTLIER_WEIGHT * outlier_fractions
    # A plane that cuts through a surface has as many points just outside the tolerance as inside it.
    return normals, offsets, scores, scores - margin_fractions


@numba.njit(cache=True)
def _count_points(
    points: np.ndarray, normals: np.ndarray, offsets: np.ndarray, tolerance: np.float32
) -> np.ndarray:
    """Return (3, P) counts of (3, N) `points`: within `tolerance`, just beyond it, and behind a plane."""
    counts = np.zeros((3, len(normals)), np.int64)
    for plane in range(len(normals)):
        x, y, z = normals[plane]
        inliers = near = outliers = 0
        for index in range(points.shape[1]):
            height = x * points[0, index] + y * points[1, index] + z * points[2, index] + offsets[plane]
            inliers += abs(height) < tolerance
            near += abs(height) < 2 * tolerance
            outliers += (height < -3 * tolerance) & (height > -_OUTLIER_RANGE)
        counts[0, plane], counts[1, plane], counts[2, plane] = inliers, near - inliers, outliers
    return counts


def _refine_plane(plane: Plane, points: np.ndarray, target: np.ndarray, weight_radius: float) -> Plane:
    """Refit `plane` by reweighted least squares, with weights that decay over `weight_radius` of `target`."""
    points, cutoff = points.astype(float), 1.5 * compute_inlier_tolerance(target)
    proximity = np.exp(-((np.linalg.norm(points - target, axis=1) / weight_radius) ** 2))
    for _ in range(8):
        weights = proximity * (1 - (plane.compute_heights(points) / cutoff) ** 2).clip(0) ** 2
        centroid = weights @ points / weights.sum()
        centered = points - centroid
        normal = np.linalg.eigh((centered.T * weights) @ centered)[1][:, 0]
        normal *= -np.sign(normal @ centroid)
        plane = Plane(normal, float(-normal @ centroid), float(plane.score))
    return plane
