"""Contact detection between convex outlines."""

import numba
import numpy as np

STEP_LENGTH = 0.004
"""The distance in meters that the fingers advance between two contact detections."""
_FACE_INSET = 0.0004
"""Meters trimmed from each end of a face, so that no contact forms at the seam between two parts."""


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def find_contacts(
    vertices: np.ndarray,
    normals: np.ndarray,
    vertex_counts: np.ndarray,
    object_indices: np.ndarray,
    bounding_circles: np.ndarray,
    pusher_parts: np.ndarray,
    pairs: np.ndarray,
    contacts: np.ndarray,
) -> int:
    """Write the contacts that can close within one step to `pairs` and `contacts`, and return their count.

    The search is breadth-first from the fingers. A contact is (x, y, normal x, normal y, gap), and its normal
    points toward the second object of its pair. The last two parts are the pads and the knuckles, and
    `pusher_parts` gives the one of them that can touch each other part.
    """
    part_count = len(pusher_parts)
    visit_order = np.full(object_indices[part_count] + 1, len(vertex_counts))
    visit_order[object_indices[part_count]], visited_count, contact_count, visit_index = 0, 1, 0, 0
    while visit_index < visited_count:
        for part in range(len(vertex_counts)):
            if visit_order[object_indices[part]] != visit_index:
                continue
            for other_part in range(part_count):
                squared_distance = (bounding_circles[part, 0] - bounding_circles[other_part, 0]) ** 2 + (
                    bounding_circles[part, 1] - bounding_circles[other_part, 1]
                ) ** 2
                if (
                    visit_order[object_indices[other_part]] <= visit_index
                    or squared_distance
                    > (bounding_circles[part, 2] + bounding_circles[other_part, 2] + STEP_LENGTH) ** 2
                ):
                    continue
                if (part >= part_count and part != pusher_parts[other_part]) or contact_count + 2 > len(
                    pairs
                ):
                    continue
                previous_count = contact_count
                contact_count = _add_contacts(
                    vertices,
                    normals,
                    vertex_counts,
                    object_indices,
                    part,
                    other_part,
                    pairs,
                    contacts,
                    contact_count,
                )
                if contact_count > previous_count and visit_order[object_indices[other_part]] == len(
                    vertex_counts
                ):
                    visit_order[object_indices[other_part]] = visited_count
                    visited_count += 1
        visit_index += 1
    return contact_count


@numba.njit(cache=True, fastmath=True, forceinline=True, error_model="numpy")
def _find_max_separation(
    vertices: np.ndarray, normals: np.ndarray, vertex_counts: np.ndarray, part: int, other_part: int
) -> tuple[float, int]:
    """Return the largest separation of `other_part` from a face of `part`, and the index of that face."""
    max_separation, best_face = -1.0, 0
    for face in range(vertex_counts[part]):
        nx, ny, min_projection = normals[part, face, 0], normals[part, face, 1], 1e9
        for vertex in range(vertex_counts[other_part]):
            min_projection = min(
                min_projection, vertices[other_part, vertex, 0] * nx + vertices[other_part, vertex, 1] * ny
            )
        gap = min_projection - vertices[part, face, 0] * nx - vertices[part, face, 1] * ny
        if gap > max_separation:
            max_separation, best_face = gap, face
            if gap > STEP_LENGTH:
                break
    return max_separation, best_face


@numba.njit(cache=True, fastmath=True, forceinline=True, error_model="numpy")
def _add_contacts(
    vertices: np.ndarray,
    normals: np.ndarray,
    vertex_counts: np.ndarray,
    object_indices: np.ndarray,
    part: int,
    other_part: int,
    pairs: np.ndarray,
    contacts: np.ndarray,
    contact_count: int,
) -> int:
    """Append a contact at each end of the clipped incident edge, and return the new `contact_count`."""
    gap, face = _find_max_separation(vertices, normals, vertex_counts, part, other_part)
    if gap > STEP_LENGTH:
        return contact_count
    reverse_gap, other_face = _find_max_separation(vertices, normals, vertex_counts, other_part, part)
    if reverse_gap > STEP_LENGTH:
        return contact_count
    if reverse_gap > gap:
        part, other_part, face = other_part, part, other_face
    nx, ny, incident_edge, min_alignment = normals[part, face, 0], normals[part, face, 1], 0, 2.0
    for edge in range(vertex_counts[other_part]):
        alignment = normals[other_part, edge, 0] * nx + normals[other_part, edge, 1] * ny
        if alignment < min_alignment:
            incident_edge, min_alignment = edge, alignment
    x, y, next_vertex = vertices[part, face, 0], vertices[part, face, 1], (face + 1) % vertex_counts[part]
    length = (vertices[part, next_vertex, 1] - y) * nx - (vertices[part, next_vertex, 0] - x) * ny
    # The incident edge runs opposite to the reference face, from `far` to `near`.
    next_vertex = (incident_edge + 1) % vertex_counts[other_part]
    px, py = vertices[other_part, incident_edge, 0] - x, vertices[other_part, incident_edge, 1] - y
    qx, qy = vertices[other_part, next_vertex, 0] - x, vertices[other_part, next_vertex, 1] - y
    far, near = py * nx - px * ny, qy * nx - qx * ny
    first, last = max(near, _FACE_INSET), min(far, length - _FACE_INSET)
    if first >= last:
        return contact_count
    for offset in (first, last):
        fraction = (offset - near) / (far - near)
        cx, cy = qx + fraction * (px - qx), qy + fraction * (py - qy)
        gap = cx * nx + cy * ny
        if gap < STEP_LENGTH:
            pairs[contact_count, 0], pairs[contact_count, 1] = (
                object_indices[part],
                object_indices[other_part],
            )
            contacts[contact_count, 0], contacts[contact_count, 1], contacts[contact_count, 4] = (
                x + cx,
                y + cy,
                gap,
            )
            contacts[contact_count, 2], contacts[contact_count, 3] = nx, ny
            contact_count += 1
    return contact_count
