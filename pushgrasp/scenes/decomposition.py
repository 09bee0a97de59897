"""Approximate convex decomposition of a mesh, so that cavities remain open in the physics.

The surface is split into patches until their hulls fit it closely. Neighboring patches are then merged,
lowest error first, while the total error stays within a tolerance. The mesh may be open, and in any unit.
"""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from pushgrasp.scenes.shapes import compute_sphere_points

MAX_PARTS = 24
MAX_TOTAL_VERTICES = 480
MAX_PART_VERTICES = 96
RELATIVE_TOLERANCE = 0.007
"""The allowed RMS distance from the hulls to the solid, over the square root of the area of its hull."""
_MIN_TOLERANCE = 0.0014
"""That distance in meters, allowed on all but tiny meshes, as finer detail only costs time."""
_MAX_DISTANCE_FACTOR = 5
"""The largest distance from a single hull to the solid, as a multiple of the tolerance."""
_MAX_PATCHES = 160
_VOXEL_COUNT = 600_000
_MAX_SAMPLES = 400_000
_SUPPORT_DIRECTIONS = compute_sphere_points(120).T
_PROBE_COUNT = 400


@dataclass(frozen=True, eq=False)
class _Patch:
    samples: tuple[np.ndarray, ...]
    """Surface points, in arrays of shape (N, 3)."""
    vertices: np.ndarray
    """The extreme points among `samples`, shape (K, 3)."""
    error: float
    """The squared distance from the patch's hull to the solid, integrated over the hull's area."""


class _DistanceField:
    """The distance to the solid that a mesh encloses, on a voxel grid."""

    def __init__(self, triangles: np.ndarray) -> None:
        rng, corners = np.random.default_rng(0), triangles.reshape(-1, 3)
        extent, areas = np.ptp(corners, axis=0), _compute_areas(triangles)
        self.voxel_size = max(np.cbrt(extent.prod() / _VOXEL_COUNT), extent.max() / 250)
        sample_count = int(min(5 * areas.sum() / self.voxel_size**2, _MAX_SAMPLES))
        face_samples = _sample_surface(triangles, areas, rng.dirichlet(np.ones(3), sample_count))
        self.samples = np.vstack([np.unique(corners, axis=0), face_samples])
        self._origin = corners.min(axis=0) - 3 * self.voxel_size
        shell = np.zeros((extent / self.voxel_size).astype(int) + 7, dtype=bool)
        shell[self._to_voxels(self.samples)] = True
        solid = shell | ndimage.binary_erosion(ndimage.binary_fill_holes(ndimage.binary_dilation(shell)))
        self.centroid = self._origin + (np.argwhere(solid).mean(axis=0) + 0.5) * self.voxel_size
        self._distances = ndimage.distance_transform_edt(~solid) * self.voxel_size
        self._probe_weights = rng.dirichlet(np.ones(3), _PROBE_COUNT)

    def create_patch(self, samples: tuple[np.ndarray, ...], candidates: np.ndarray) -> _Patch:
        """Return the patch of `samples`. `candidates` are those among them that may be extreme points."""
        vertices = candidates[np.unique((candidates @ _SUPPORT_DIRECTIONS).argmax(axis=0))]
        if len(vertices) < 4:
            return _Patch(samples, vertices, 0.0)
        distances, area = self.measure_hull(vertices)
        return _Patch(samples, vertices, float(area * np.mean(distances**2)))

    def measure_hull(self, vertices: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the distances to the solid from points on the hull of `vertices`, and the hull's area."""
        faces = vertices[ConvexHull(vertices, qhull_options="QJ").simplices]
        areas = _compute_areas(faces)
        probes = _sample_surface(faces, areas, self._probe_weights)
        return self._distances[self._to_voxels(probes)], areas.sum()

    def _to_voxels(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(((points - self._origin) / self.voxel_size).astype(int).T)


def decompose_mesh(triangles: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the vertices, shape (V, 3), of each convex part of `triangles`, and the solid's centroid."""
    field = _DistanceField(triangles)
    hull = ConvexHull(triangles.reshape(-1, 3))
    size = np.sqrt(hull.area)
    tolerance = max(RELATIVE_TOLERANCE * size, min(_MIN_TOLERANCE, 3 * RELATIVE_TOLERANCE * size))
    max_error = hull.area * tolerance**2
    root = field.create_patch((field.samples,), hull.points[hull.vertices])
    patches = [root]
    # One hull is far cheaper to simulate than several, so it has a larger tolerance: a can stays one part.
    max_distance = field.measure_hull(root.vertices)[0].max()
    if root.error > 2.5 * max_error or max_distance > _MAX_DISTANCE_FACTOR * tolerance:
        patches = _merge_patches(field, _split_patch(field, root, max_error / 10), max_error)
    max_vertices = min(MAX_TOTAL_VERTICES // len(patches), MAX_PART_VERTICES)
    parts = [
        _simplify_hull(np.concatenate(patch.samples), max_vertices, field.voxel_size) for patch in patches
    ]
    return parts, field.centroid


def _split_patch(field: _DistanceField, root: _Patch, max_error: float) -> list[_Patch]:
    """Repeatedly bisect the patch with the largest error across its principal axis."""
    patches = [root]
    while len(patches) < _MAX_PATCHES and sum(patch.error for patch in patches) > max_error:
        worst = max(patches, key=lambda patch: patch.error)
        (points,) = worst.samples
        projections = points @ np.linalg.eigh(np.cov(points[:: 1 + len(points) // 2000].T))[1][:, -1]
        is_lower = projections < (projections.min() + projections.max()) / 2
        patches.remove(worst)
        patches += [
            field.create_patch((half,), half[:: 1 + len(half) // 2000])
            for half in (points[is_lower], points[~is_lower])
        ]
    return patches


def _merge_patches(field: _DistanceField, patches: list[_Patch], max_error: float) -> list[_Patch]:
    """Greedily merge neighbors until at most `MAX_PARTS` remain and the next merge exceeds `max_error`."""
    active: dict[_Patch, tuple[np.ndarray, np.ndarray]] = {}
    heap: list[tuple[float, int, _Patch, _Patch, _Patch]] = []
    counter = itertools.count()

    def add_patch(new: _Patch) -> None:
        lower = new.vertices.min(axis=0) - field.voxel_size
        upper = new.vertices.max(axis=0) + field.voxel_size
        for old, (old_lower, old_upper) in active.items():
            if (lower < old_upper).all() and (old_lower < upper).all():
                union = field.create_patch(new.samples + old.samples, np.vstack([new.vertices, old.vertices]))
                heapq.heappush(heap, (union.error - new.error - old.error, next(counter), new, old, union))
        active[new] = lower, upper

    for patch in patches:
        add_patch(patch)
    while heap:
        added_error, _, first, second, union = heapq.heappop(heap)
        if first in active and second in active:
            total_error = sum(patch.error for patch in active) + added_error
            if len(active) <= MAX_PARTS and added_error > 0 and total_error > max_error:
                break
            del active[first], active[second]
            add_patch(union)
    return list(active)


def _simplify_hull(points: np.ndarray, max_vertices: int, voxel_size: float) -> np.ndarray:
    """Return up to `max_vertices` hull vertices of `points`, each the farthest outside the earlier ones."""
    axes = np.linalg.eigh(np.cov(np.vstack([points, points]).T))[1]
    for axis in axes.T[np.ptp(points @ axes, axis=0) < voxel_size]:  # a sheet needs thickness to collide
        points = np.vstack([points - axis * voxel_size / 2, points + axis * voxel_size / 2])
    points = points[ConvexHull(points).vertices]
    selected = np.unique((points @ np.hstack([axes, -axes])).argmax(axis=0)).tolist()
    selected += [index for index in range(len(points)) if index not in selected][: max(4 - len(selected), 0)]
    while len(selected) < max_vertices:
        planes = ConvexHull(points[selected], qhull_options="QJ").equations
        distances = (points @ planes[:, :3].T + planes[:, 3]).max(axis=1)
        if distances.max() < voxel_size / 3:
            break
        selected.append(int(distances.argmax()))
    return points[selected]


def _compute_areas(triangles: np.ndarray) -> np.ndarray:
    edges = triangles[:, 1:] - triangles[:, :1]
    return np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1) / 2


def _sample_surface(triangles: np.ndarray, areas: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return one point per row of barycentric `weights`, shape (N, 3), distributed in proportion to area."""
    cumulative_areas = np.cumsum(areas)
    quantiles = (np.arange(len(weights)) + 0.5) / len(weights)
    face_indices = np.searchsorted(cumulative_areas, quantiles * cumulative_areas[-1])
    return np.einsum("nc,ncx->nx", weights, triangles[face_indices])
