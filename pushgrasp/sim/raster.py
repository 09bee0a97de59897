"""A z-buffer rasterizer for triangles."""

import numba
import numpy as np

NEAR_PLANE_DEPTH = 0.05
"""The distance of a camera's near clipping plane, in meters."""
_MIN_RISE = 1e-7
"""An edge that spans fewer rows is horizontal."""

type _Point = tuple[float, float, float]


@numba.njit(cache=True, fastmath=True)
def rasterize_triangles(triangles: np.ndarray, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Rasterize `triangles`, shape (T, 3, 3), with corners (column, row, z) and integer pixel centers.

    The largest z wins. It must be positive and linear in the image: height in an orthographic projection,
    or 1 / depth in a perspective one. Triangles that are clockwise in (column, row) are culled.

    Returns:
        The z-buffer, 0 at empty pixels, and the index of the visible triangle, -1 at empty pixels.
    """
    z_buffer = np.zeros((rows, columns), np.float32)
    face_indices = np.full((rows, columns), -1, np.int32)
    for index, corners in enumerate(triangles):
        first, second, third = _get_point(corners, 0), _get_point(corners, 1), _get_point(corners, 2)
        _fill_triangle(first, second, third, index, z_buffer, face_indices)
    return z_buffer, face_indices


@numba.njit(cache=True, fastmath=True)
def rasterize_mesh(
    points: np.ndarray, faces: np.ndarray, first_index: int, z_buffer: np.ndarray, face_indices: np.ndarray
) -> None:
    """Rasterize `faces`, shape (F, 3), of `points`, shape (V, 3), into existing buffers.

    The faces are numbered from `first_index`. A face with a corner at z = 0 is skipped.
    """
    for index in range(len(faces)):
        first, second, third = (
            _get_point(points, faces[index, 0]),
            _get_point(points, faces[index, 1]),
            _get_point(points, faces[index, 2]),
        )
        if min(first[2], second[2], third[2]) != 0:
            _fill_triangle(first, second, third, first_index + index, z_buffer, face_indices)


@numba.njit(cache=True, forceinline=True)
def _get_point(points: np.ndarray, index: int) -> _Point:
    row = np.uint32(index)
    return points[row, 0], points[row, 1], points[row, 2]


@numba.njit(cache=True, fastmath=True, forceinline=True, error_model="numpy")
def _get_edge_bounds(start: _Point, end: _Point) -> tuple[float, float, float]:
    """Return the edge's columns per row, and its column at row 0 as a left and as a right bound, or ∓1e12."""
    rise = end[1] - start[1]
    slope = (end[0] - start[0]) / rise if abs(rise) > _MIN_RISE else 0.0
    column = start[0] - slope * start[1]
    return slope, column - 1e-6 if rise < -_MIN_RISE else -1e12, column + 1e-6 if rise > _MIN_RISE else 1e12


@numba.njit(cache=True, fastmath=True, inline="always")
def _fill_triangle(
    a: _Point, b: _Point, c: _Point, index: int, z_buffer: np.ndarray, face_indices: np.ndarray
) -> None:
    (rows, columns), (x0, y0, z0) = z_buffer.shape, a
    ax, ay, az, bx, by, bz = b[0] - x0, b[1] - y0, b[2] - z0, c[0] - x0, c[1] - y0, c[2] - z0
    area = ax * by - ay * bx
    if area >= 1e-6 and max(x0, b[0], c[0]) >= 0 and min(x0, b[0], c[0]) <= columns:
        column_gradient, row_gradient = (az * by - ay * bz) / area, (ax * bz - az * bx) / area
        top, bottom = max(min(y0, b[1], c[1]), 0.0), min(max(y0, b[1], c[1]), rows - 1.0)
        p, q, r = _get_edge_bounds(a, b), _get_edge_bounds(b, c), _get_edge_bounds(c, a)
        slope = np.float32(column_gradient)
        for row in range(int(np.ceil(top)), int(np.floor(bottom)) + 1):
            left = max(p[1] + p[0] * row, q[1] + q[0] * row, r[1] + r[0] * row, 0.0)
            right = min(p[2] + p[0] * row, q[2] + q[0] * row, r[2] + r[0] * row, columns - 1.0)
            first, last = int(np.ceil(left)), int(np.floor(right)) + 1
            start = np.float32(z0 + row_gradient * (row - y0) + column_gradient * (first - x0))
            if first < last:
                span_z, span_indices = z_buffer[row, first:last], face_indices[row, first:last]
                for step in range(last - first):
                    value = start + slope * np.float32(step)
                    span_indices[step] = index if value > span_z[step] else span_indices[step]
                    span_z[step] = max(value, span_z[step])


@numba.njit(cache=True)
def downsample_buffers(z_buffer: np.ndarray, face_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both buffers at half the resolution, keeping the largest z of each 2×2 block."""
    rows, columns = z_buffer.shape[0] // 2, z_buffer.shape[1] // 2
    half_z = np.zeros((rows, columns), np.float32)
    half_indices = np.full((rows, columns), -1, np.int32)
    for row in range(2 * rows):
        for column in range(2 * columns):
            if z_buffer[row, column] > half_z[row >> 1, column >> 1]:
                half_z[row >> 1, column >> 1] = z_buffer[row, column]
                half_indices[row >> 1, column >> 1] = face_indices[row, column]
    return half_z, half_indices


@numba.njit(cache=True)
def look_up_faces(
    face_indices: np.ndarray, palette: np.ndarray, face_object_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the color and object id of each pixel's triangle. An out-of-range index takes the last row."""
    color, object_ids = np.empty((*face_indices.shape, 3), np.uint8), np.empty(face_indices.shape, np.int16)
    last = len(face_object_ids) - 1
    for row in range(face_indices.shape[0]):
        for column in range(face_indices.shape[1]):
            index = face_indices[row, column] if 0 <= face_indices[row, column] < last else last
            object_ids[row, column] = face_object_ids[index]
            for channel in range(3):
                color[row, column, channel] = palette[index, channel]
    return color, object_ids
