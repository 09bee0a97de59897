"""Quasi-static simulation of a push among footprints."""

import numba
import numpy as np

from pushgrasp.core.gripper import Gripper
from pushgrasp.sim.planar.contacts import STEP_LENGTH, find_contacts
from pushgrasp.sim.planar.footprints import Footprints

SOLVER_ITERATIONS = 14
_SOLVER_TOLERANCE = 1e-8
"""The solver stops once an iteration moves no contact by more than this many meters."""
OBJECT_FRICTION, FINGER_FRICTION = 0.36, 0.6
FRICTION_RADIUS_FRACTION = 0.85
"""The lever arm of the table's friction torque, as a fraction of an object's radius."""


def compute_pusher_sizes(gripper: Gripper) -> np.ndarray:
    """Return the (2, 3) forward half-size, lateral half-size and bottom of the closed pads and knuckles."""
    return np.array([(box.half_y, 2 * box.half_x, box.bottom) for box in gripper.compute_finger_boxes(0.0)])


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def simulate_push(
    footprints: Footprints, start: np.ndarray, yaw: float, pusher_sizes: np.ndarray, strokes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate a push from (x, y, z) `start` along `yaw`, with `pusher_sizes` from `compute_pusher_sizes`.

    Returns the (M, P, V, 2) vertices, and each object's (M, N, 3) center and rotation angle, after each of
    the (M,) ascending stroke lengths in `strokes`.
    """
    part_count, object_count, cos, sin = (
        len(footprints.vertex_counts),
        len(footprints.centers),
        np.cos(yaw),
        np.sin(yaw),
    )
    # The fingers are an additional object with zero mobility.
    vertices, centers = (
        np.zeros((part_count + 2, footprints.vertices.shape[1], 2)),
        np.zeros((object_count + 1, 2)),
    )
    vertex_counts, object_indices, pusher_parts = (
        np.full(part_count + 2, 4),
        np.full(part_count + 2, object_count),
        np.full(part_count, -1),
    )
    _copy_elements(footprints.vertices, vertices)
    _copy_elements(footprints.centers, centers)
    for part in range(part_count):
        vertex_counts[part], object_indices[part] = (
            footprints.vertex_counts[part],
            footprints.object_indices[part],
        )
    for level in range(2):
        for vertex, (front, left) in enumerate(((1, 1), (-1, 1), (-1, -1), (1, -1))):
            forward, lateral = front * pusher_sizes[level, 0], left * pusher_sizes[level, 1]
            vertices[part_count + level, vertex, 0] = start[0] + forward * cos - lateral * sin
            vertices[part_count + level, vertex, 1] = start[1] + forward * sin + lateral * cos
        for part in range(part_count):
            if footprints.part_heights[part] > start[2] + pusher_sizes[level, 2]:
                pusher_parts[part] = part_count + level
    normals, bounding_circles, radii = _compute_geometry(vertices, vertex_counts, object_indices, centers)
    mobility = np.zeros((object_count + 1, 2))
    for body, friction_force in enumerate(footprints.friction_forces):
        mobility[body, 0], mobility[body, 1] = (
            1 / friction_force,
            1 / (friction_force * (FRICTION_RADIUS_FRACTION * radii[body]) ** 2),
        )

    pairs, contacts = np.empty((16 * part_count, 2), np.int64), np.empty((16 * part_count, 5))
    stroke_vertices = np.empty((len(strokes), part_count, vertices.shape[1], 2))
    planar_poses, angles, distance = np.empty((len(strokes), object_count, 3)), np.zeros(object_count), 0.0
    for stroke_index, stroke in enumerate(strokes):
        while distance < stroke - 1e-9:
            step, displacements = min(STEP_LENGTH, stroke - distance), np.zeros((object_count + 1, 3))
            distance += step
            displacements[object_count, 0], displacements[object_count, 1] = step * cos, step * sin
            contact_count = find_contacts(
                vertices,
                normals,
                vertex_counts,
                object_indices,
                bounding_circles,
                pusher_parts,
                pairs,
                contacts,
            )
            _solve_contacts(pairs[:contact_count], contacts[:contact_count], centers, mobility, displacements)
            _apply_displacements(
                vertices, normals, vertex_counts, object_indices, bounding_circles, centers, displacements
            )
            for body in range(object_count):
                centers[body, 0] += displacements[body, 0]
                centers[body, 1] += displacements[body, 1]
                angles[body] += displacements[body, 2]
        _copy_elements(vertices, stroke_vertices[stroke_index])
        for body in range(object_count):
            pose = planar_poses[stroke_index, body]
            pose[0], pose[1], pose[2] = centers[body, 0], centers[body, 1], angles[body]
    return stroke_vertices, planar_poses


@numba.njit(cache=True)
def _copy_elements(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy the elements that fit. Numba takes seconds to compile an assignment to a slice."""
    for index in range(min(source.size, destination.size)):
        destination.flat[index] = source.flat[index]


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _compute_geometry(
    vertices: np.ndarray, vertex_counts: np.ndarray, object_indices: np.ndarray, centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the face normals, each part's bounding circle (x, y, radius), and each object's radius."""
    normals, bounding_circles, radii = (
        np.zeros_like(vertices),
        np.zeros((len(vertex_counts), 3)),
        np.zeros(len(centers)),
    )
    for part, count in enumerate(vertex_counts):
        object_index = object_indices[part]
        bounding_circles[part, 0], bounding_circles[part, 1] = (
            vertices[part, :count, 0].mean(),
            vertices[part, :count, 1].mean(),
        )
        for vertex in range(count):
            x, y, next_vertex = vertices[part, vertex, 0], vertices[part, vertex, 1], (vertex + 1) % count
            nx, ny = vertices[part, next_vertex, 1] - y, x - vertices[part, next_vertex, 0]
            length = np.sqrt(nx**2 + ny**2)
            normals[part, vertex, 0], normals[part, vertex, 1] = nx / length, ny / length
            radius = np.sqrt((x - bounding_circles[part, 0]) ** 2 + (y - bounding_circles[part, 1]) ** 2)
            bounding_circles[part, 2] = max(bounding_circles[part, 2], radius)
            radii[object_index] = max(
                radii[object_index],
                np.sqrt((x - centers[object_index, 0]) ** 2 + (y - centers[object_index, 1]) ** 2),
            )
    return normals, bounding_circles, radii


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _solve_contacts(
    pairs: np.ndarray,
    contacts: np.ndarray,
    centers: np.ndarray,
    mobility: np.ndarray,
    displacements: np.ndarray,
) -> None:
    """Add to `displacements` the minimal (x, y, angle) that avoids penetration, by projected Gauss–Seidel."""
    # Per contact, for its normal and its tangent: both lever arms, the effective mass and the force.
    rows = np.zeros((len(pairs), 2, 4))
    for index in range(len(pairs)):
        a, b, nx, ny = pairs[index, 0], pairs[index, 1], contacts[index, 2], contacts[index, 3]
        for axis in range(2):
            row = rows[index, axis]
            row[0] = (contacts[index, 0] - centers[a, 0]) * ny - (contacts[index, 1] - centers[a, 1]) * nx
            row[1] = (contacts[index, 0] - centers[b, 0]) * ny - (contacts[index, 1] - centers[b, 1]) * nx
            row[2] = 1 / (
                mobility[a, 0] + mobility[b, 0] + mobility[a, 1] * row[0] ** 2 + mobility[b, 1] * row[1] ** 2
            )
            nx, ny = -ny, nx
    for _ in range(SOLVER_ITERATIONS):
        max_change = 0.0
        for index in range(len(pairs)):
            a, b, nx, ny = pairs[index, 0], pairs[index, 1], contacts[index, 2], contacts[index, 3]
            friction = FINGER_FRICTION if max(a, b) == len(centers) - 1 else OBJECT_FRICTION
            low, high, gap = 0.0, 1e9, contacts[index, 4]
            for axis in range(2):
                lever_a, lever_b, force = rows[index, axis, 0], rows[index, axis, 1], rows[index, axis, 3]
                gap += (displacements[b, 0] - displacements[a, 0]) * nx + (
                    displacements[b, 1] - displacements[a, 1]
                ) * ny
                gap += displacements[b, 2] * lever_b - displacements[a, 2] * lever_a
                total = min(max(force - gap * rows[index, axis, 2], low), high)
                # Most contacts are open. They carry no force, and need no update.
                if axis == 0 and total == 0 and force == 0 and rows[index, 1, 3] == 0:
                    break
                rows[index, axis, 3] = total
                max_change = max(max_change, abs(total - force) - _SOLVER_TOLERANCE * rows[index, axis, 2])
                for body, change, lever in ((a, force - total, lever_a), (b, total - force, lever_b)):
                    displacements[body, 0] += mobility[body, 0] * change * nx
                    displacements[body, 1] += mobility[body, 0] * change * ny
                    displacements[body, 2] += mobility[body, 1] * change * lever
                low, high, gap, nx, ny = -friction * total, friction * total, 0.0, -ny, nx
        if max_change <= 0:
            break


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _apply_displacements(
    vertices: np.ndarray,
    normals: np.ndarray,
    vertex_counts: np.ndarray,
    object_indices: np.ndarray,
    bounding_circles: np.ndarray,
    centers: np.ndarray,
    displacements: np.ndarray,
) -> None:
    for part, object_index in enumerate(object_indices):
        if displacements[object_index, 0] == 0 and displacements[object_index, 1] == 0:
            continue
        rotation, center = (
            np.exp(1j * displacements[object_index, 2]),
            complex(centers[object_index, 0], centers[object_index, 1]),
        )
        translation = (
            center
            + complex(displacements[object_index, 0], displacements[object_index, 1])
            - rotation * center
        )
        circle_center = rotation * complex(bounding_circles[part, 0], bounding_circles[part, 1]) + translation
        bounding_circles[part, 0], bounding_circles[part, 1] = circle_center.real, circle_center.imag
        for vertex in range(vertex_counts[part]):
            point = rotation * complex(vertices[part, vertex, 0], vertices[part, vertex, 1]) + translation
            normal = rotation * complex(normals[part, vertex, 0], normals[part, vertex, 1])
            vertices[part, vertex, 0], vertices[part, vertex, 1] = point.real, point.imag
            normals[part, vertex, 0], normals[part, vertex, 1] = normal.real, normal.imag
