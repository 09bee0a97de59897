"""Estimate the graspability of a target from outlines alone."""

import numba
import numpy as np

from pushgrasp.core.action import ROTATIONS

SCANLINE_SPACING, SCANLINE_COUNT = 0.004, 25
"""Outlines are measured along parallel scanlines. The spacing is in meters."""
MIN_CLEARANCE, FULL_CLEARANCE = 0.001, 0.009
"""The finger clearances, in meters, between which the success probability rises from 0 to 1."""
_MAX_DISTANCE = 0.12


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def estimate_graspability(
    vertices: np.ndarray,
    vertex_counts: np.ndarray,
    is_target_part: np.ndarray,
    finger_thicknesses: np.ndarray,
    center: np.ndarray,
    gripper: tuple[float, float, float, bool],
) -> tuple[float, float]:
    """Return the best grasp's success probability, and the fraction of directions with space for a finger.

    `is_target_part` marks the parts of the target, which is at `center`. `finger_thicknesses` gives the
    finger's thickness at the height of each other part, or 0 if that part is too low to obstruct it.
    `gripper` is (full opening, pad thickness, pad width, whether it is adjustable).
    """
    opening, thickness, width, adjustable = gripper
    max_probability, free_side_count, pad_half_lines = 0.0, 0, int(np.ceil(width / 2 / SCANLINE_SPACING))
    target_span, free_span, part_span = (
        np.empty((SCANLINE_COUNT, 2)),
        np.empty((SCANLINE_COUNT, 2)),
        np.empty((SCANLINE_COUNT, 2)),
    )
    for rotation in range(ROTATIONS // 2):
        cos, sin = np.cos(2 * np.pi * rotation / ROTATIONS), np.sin(2 * np.pi * rotation / ROTATIONS)
        target_span[:, 0], target_span[:, 1], free_span[:, 0], free_span[:, 1] = (
            _MAX_DISTANCE,
            -_MAX_DISTANCE,
            -_MAX_DISTANCE,
            _MAX_DISTANCE,
        )
        for part, is_target in enumerate(is_target_part):
            if not is_target and finger_thicknesses[part] == 0:
                continue
            first, last = _intersect_scanlines(
                vertices[part, : vertex_counts[part]], center, cos, sin, part_span
            )
            for line in range(first, last + 1):
                low, high = part_span[line, 0], part_span[line, 1]
                if is_target:
                    target_span[line, 0], target_span[line, 1] = (
                        min(target_span[line, 0], low),
                        max(target_span[line, 1], high),
                    )
                elif low + high < 0:
                    free_span[line, 0] = max(free_span[line, 0], high + finger_thicknesses[part] - thickness)
                else:
                    free_span[line, 1] = min(free_span[line, 1], low - finger_thicknesses[part] + thickness)
        for line in range(pad_half_lines + 1, SCANLINE_COUNT - pad_half_lines - 1):
            low, high, left, right = _MAX_DISTANCE, -_MAX_DISTANCE, -_MAX_DISTANCE, _MAX_DISTANCE
            for neighbor in range(line - pad_half_lines, line + pad_half_lines + 1):
                low, high = min(low, target_span[neighbor, 0]), max(high, target_span[neighbor, 1])
                left, right = max(left, free_span[neighbor, 0]), min(right, free_span[neighbor, 1])
            if line == SCANLINE_COUNT // 2:
                free_side_count += int(low - left > 2 * thickness) + int(right - high > 2 * thickness)
            if (
                target_span[line - 2, 0] > target_span[line - 2, 1]
                or target_span[line + 2, 0] > target_span[line + 2, 1]
            ):
                continue
            # Each face's slope against the pads: a wedge is squeezed out, and a skewed block must rotate.
            low_slope = (target_span[line + 1, 0] - target_span[line - 1, 0]) / (2 * SCANLINE_SPACING)
            high_slope = (target_span[line + 1, 1] - target_span[line - 1, 1]) / (2 * SCANLINE_SPACING)
            stability = _interpolate_ramp(abs(low_slope - high_slope), 1.3, 0.7) * _interpolate_ramp(
                abs(low_slope + high_slope), 1.6, 0.9
            )
            outer_radius = opening / 2 + thickness
            min_center = max(left + outer_radius, high - opening / 2, target_span[line, 0] - 0.008)
            max_center = min(right - outer_radius, low + opening / 2, target_span[line, 1] + 0.008)
            center_range = max_center - min_center
            if adjustable:
                center_range = min(low - left - thickness, right - high - thickness, opening - (high - low))
            max_probability = max(
                max_probability,
                stability * _interpolate_ramp(center_range / 2, MIN_CLEARANCE, FULL_CLEARANCE),
            )
    return max_probability, free_side_count / ROTATIONS


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _intersect_scanlines(
    outline: np.ndarray, center: np.ndarray, cos: float, sin: float, span: np.ndarray
) -> tuple[int, int]:
    """Write each scanline's entry into and exit from `outline` to `span`; return the first and last hit."""
    first, last, px, py = SCANLINE_COUNT, -1, 0.0, 0.0
    for vertex in range(-1, len(outline)):
        x, y = outline[vertex, 0] - center[0], outline[vertex, 1] - center[1]
        qx, qy = x * cos + y * sin, (y * cos - x * sin) / SCANLINE_SPACING + SCANLINE_COUNT // 2
        if vertex >= 0 and py != qy:
            low, high = max(int(np.ceil(min(py, qy))), 0), min(int(np.floor(max(py, qy))), SCANLINE_COUNT - 1)
            slope = (qx - px) / (qy - py)
            for line in range(low, high + 1):
                span[line, int(qy > py)] = px + slope * (line - py)
            if low <= high:
                first, last = min(first, low), max(last, high)
        px, py = qx, qy
    return first, last


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _interpolate_ramp(value: float, start: float, end: float) -> float:
    return min(max((value - start) / (end - start), 0.0), 1.0)
