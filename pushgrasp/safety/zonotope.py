"""Signed distance from the origin to a 3-D zonotope: `center` + Σ tᵢ·`generators[i]`, with |tᵢ| ≤ 1.

Every result is the separation along some direction, so it never exceeds the true signed distance.
"""

import math

import numba
import numpy as np

Vector = tuple[float, float, float]

TOLERANCE = 1e-9
"""The largest gap, in meters, between the bounds on a distance at which the iteration stops."""
MAX_ITERATIONS = 32


@numba.njit(cache=True)
def compute_signed_distance(center: np.ndarray, generators: np.ndarray, limit: float) -> float:
    """Return the distance to the zonotope, or minus the penetration depth, capped at `limit`.

    Args:
        center: (3,).
        generators: (G, 3).
        limit: The computation stops as soon as the result is known to reach this value.
    """
    # The Gilbert–Johnson–Keerthi algorithm, on a triangle that may be degenerate.
    nearest = a = b = c = (center[0], center[1], center[2])
    separation = -np.inf
    for _ in range(MAX_ITERATIONS):
        distance = math.sqrt(_dot(nearest, nearest))
        if distance < TOLERANCE:
            break
        vertex = _find_support_vertex(center, generators, nearest)
        separation = max(separation, _dot(vertex, nearest) / distance)
        if separation >= limit or separation > distance - TOLERANCE:
            return min(separation, limit)
        previous = nearest
        for first, second in ((a, b), (b, c), (c, a)):
            point = _find_nearest_on_triangle(vertex, first, second)
            if _dot(point, point) < _dot(nearest, nearest):
                nearest, a, b, c = point, vertex, first, second
        if nearest == previous:
            break
    # If the origin is inside, the direction of least penetration is a facet's normal.
    for i in range(len(generators)):
        for j in range(i):
            normal = _cross(_get_row(generators, i), _get_row(generators, j))
            norm = math.sqrt(_dot(normal, normal))
            if norm > 0:
                gap = abs(_dot(normal, (center[0], center[1], center[2])))
                for k in range(len(generators)):
                    gap -= abs(_dot(normal, _get_row(generators, k)))
                separation = max(separation, gap / norm)
    return min(separation, limit)


@numba.njit(cache=True)
def _find_support_vertex(center: np.ndarray, generators: np.ndarray, direction: Vector) -> Vector:
    """Return the vertex with the smallest projection on `direction`."""
    vertex = (center[0], center[1], center[2])
    for index in range(len(generators)):
        generator = _get_row(generators, index)
        vertex = _add_scaled(vertex, generator, -1.0 if _dot(generator, direction) > 0 else 1.0)
    return vertex


@numba.njit(cache=True)
def _find_nearest_on_triangle(a: Vector, b: Vector, c: Vector) -> Vector:
    """Return the point of the triangle that is nearest to the origin."""
    normal = _cross(_add_scaled(b, a, -1.0), _add_scaled(c, a, -1.0))
    squared_norm, nearest = _dot(normal, normal), a
    is_above_face = squared_norm > TOLERANCE**3
    for start, end in ((a, b), (b, c), (c, a)):
        edge = _add_scaled(end, start, -1.0)
        is_above_face = is_above_face and _dot(_cross(start, edge), normal) > 0
        fraction = -_dot(start, edge) / max(_dot(edge, edge), TOLERANCE**3)
        point = _add_scaled(start, edge, min(max(fraction, 0.0), 1.0))
        if _dot(point, point) < _dot(nearest, nearest):
            nearest = point
    return _add_scaled((0.0, 0.0, 0.0), normal, _dot(a, normal) / squared_norm) if is_above_face else nearest


# Vectors are tuples, as a small array would be allocated on the heap.
@numba.njit(cache=True)
def _get_row(matrix: np.ndarray, index: int) -> Vector:
    return matrix[index, 0], matrix[index, 1], matrix[index, 2]


@numba.njit(cache=True)
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@numba.njit(cache=True)
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@numba.njit(cache=True)
def _add_scaled(a: Vector, b: Vector, scale: float) -> Vector:
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]
