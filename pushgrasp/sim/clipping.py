"""Compiled geometry for the free-space queries: frame changes, and meshes clipped to a box."""

import numba
import numpy as np

LOW, HIGH = 0, 1
"""The indices of the minimum and the maximum corner in an array of bounds."""
UNBOUNDED = 10.0
"""A coordinate beyond every obstacle, in meters."""

Corner = tuple[float, float, float]


@numba.njit(cache=True)
def transform_poses(poses: np.ndarray, x: float, y: float, axes: np.ndarray) -> np.ndarray:
    """Return (N, 7) world `poses` as (N, 3, 4) matrices in the frame at (x, y, 0) with the rows of `axes`."""
    frames = np.empty((len(poses), 3, 4))
    for index in range(len(poses)):
        px, py, pz, a, b, c, w = poses[index]
        first = (1 - 2 * (b * b + c * c), 2 * (a * b - c * w), 2 * (a * c + b * w), px - x)
        second = (2 * (a * b + c * w), 1 - 2 * (a * a + c * c), 2 * (b * c - a * w), py - y)
        third = (2 * (a * c - b * w), 2 * (b * c + a * w), 1 - 2 * (a * a + b * b), pz)
        for row in range(3):
            for column in range(4):
                frames[index, row, column] = (
                    axes[row, 0] * first[column]
                    + axes[row, 1] * second[column]
                    + axes[row, 2] * third[column]
                )
    return frames


@numba.njit(cache=True)
def compute_clipped_bounds(
    triangles: np.ndarray,
    starts: np.ndarray,
    radii: np.ndarray,
    frames: np.ndarray,
    low: Corner,
    high: Corner,
) -> np.ndarray:
    """Return the (N, 2, 3) bounds of each mesh's part inside the box from `low` to `high`; ±inf if none is.

    Mesh i is `triangles[starts[i] : starts[i + 1]]`, lies within `radii[i]` of its origin, and is transformed
    by the (3, 4) matrix `frames[i]`.
    """
    bounds = np.full((len(frames), 2, 3), np.inf)
    polygon, scratch = np.empty((12, 3)), np.empty((12, 3))
    for body in range(len(frames)):
        frame, is_near = frames[body], True
        for axis in range(3):
            bounds[body, HIGH, axis] = -np.inf
            is_near &= low[axis] - radii[body] < frame[axis, 3] < high[axis] + radii[body]
        for index in range(starts[body], starts[body + 1] if is_near else 0):
            count, is_clipped = 3, False
            for axis in range(3):
                minimum, maximum = np.inf, -np.inf
                for corner in range(3):
                    value = frame[axis, 3]
                    for component in range(3):
                        value += frame[axis, component] * triangles[index, corner, component]
                    polygon[corner, axis], minimum, maximum = value, min(minimum, value), max(maximum, value)
                is_clipped |= minimum < low[axis] or maximum > high[axis]
                if maximum < low[axis] or minimum > high[axis]:
                    count = 0
                    break
            for axis in range(3 if count and is_clipped else 0):
                count = _clip_polygon(polygon, count, axis, low[axis], 1.0, scratch)
                count = _clip_polygon(scratch, count, axis, high[axis], -1.0, polygon)
            for corner in range(count):
                for axis in range(3):
                    bounds[body, LOW, axis] = min(bounds[body, LOW, axis], polygon[corner, axis])
                    bounds[body, HIGH, axis] = max(bounds[body, HIGH, axis], polygon[corner, axis])
    return bounds


@numba.njit(cache=True)
def compute_contact_height(
    meshes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    boxes: np.ndarray,
    margin: float,
    min_height: float,
    max_heights: np.ndarray,
) -> float:
    """Return the height, at least `min_height`, at which `boxes` that descend along z first touch a mesh.

    Args:
        meshes: The triangles, starts, radii and frames of `compute_clipped_bounds`.
        boxes: (K, 5) rows of `core.gripper.Box`.
        margin: The distance by which the boxes are inflated along x and y.
        min_height: The height at which the descent ends.
        max_heights: (N,) the height at which it begins, for each mesh. What lies above it is ignored.
    """
    height = min_height
    for index in range(len(boxes)):
        x, half_x, half_y, bottom, top = boxes[index]
        half_x, half_y, surface = half_x + margin, half_y + margin, height + bottom
        bounds = compute_clipped_bounds(
            *meshes, (x - half_x, -half_y, surface), (x + half_x, half_y, UNBOUNDED)
        )
        for mesh in range(len(bounds)):
            if bounds[mesh, LOW, 2] <= max_heights[mesh] + top:
                surface = max(surface, bounds[mesh, HIGH, 2])
        height = surface - bottom
    return height


@numba.njit(cache=True)
def find_deepest_mesh(
    meshes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    boxes: np.ndarray,
    offset: Corner,
    margin: float,
) -> int:
    """Return the index of the mesh that penetrates deepest into `boxes` translated by `offset`, or -1.

    The other arguments are those of `compute_contact_height`, but `margin` also applies along z.
    """
    deepest_mesh, max_depth = -1, -np.inf
    for index in range(len(boxes)):
        x, half_x, half_y, bottom, top = boxes[index]
        low = (offset[0] + x - half_x - margin, offset[1] - half_y - margin, offset[2] + bottom - margin)
        high = (offset[0] + x + half_x + margin, offset[1] + half_y + margin, offset[2] + top + margin)
        bounds = compute_clipped_bounds(*meshes, low, high)
        for mesh in range(len(bounds)):
            depth = np.inf
            for axis in range(3):
                depth = min(depth, high[axis] - bounds[mesh, LOW, axis], bounds[mesh, HIGH, axis] - low[axis])
            if depth > max_depth:
                deepest_mesh, max_depth = mesh, depth
    return deepest_mesh


@numba.njit(cache=True)
def _clip_polygon(
    polygon: np.ndarray, count: int, axis: int, limit: float, side: float, output: np.ndarray
) -> int:
    """Write the part on one `side` of a plane to `output` (Sutherland-Hodgman); return its corner count."""
    output_count = 0
    for corner in range(count):
        next_corner = (corner + 1) % count
        distance, next_distance = (
            side * (polygon[corner, axis] - limit),
            side * (polygon[next_corner, axis] - limit),
        )
        if distance >= 0:
            for component in range(3):
                output[output_count, component] = polygon[corner, component]
            output_count += 1
        if distance * next_distance < 0:
            for component in range(3):
                step = polygon[next_corner, component] - polygon[corner, component]
                output[output_count, component] = polygon[corner, component] + step * distance / (
                    distance - next_distance
                )
            output_count += 1
    return output_count
