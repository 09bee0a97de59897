"""The push sampler's kernel: the lowest start height and the longest stroke at every pixel."""

import numba
import numpy as np

from pushgrasp.agents.sampling.profiles import (
    IMPASSABLE_HEIGHT,
    LEVEL_COUNT,
    PIXEL_MM,
    VOID_BIT,
    WALL_BIT,
    build_profile,
    get_pixel_range,
    measure_clearance,
    query_max,
)

_MAX_TABLE_HEIGHT = 6
_SWATH_HALF_WIDTH = 36.0
"""Millimeters to either side of the stroke within which a push may displace objects."""


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def sample_pushes(
    planes: np.ndarray,
    centers: np.ndarray,
    sizes: np.ndarray,
    limits: np.ndarray,
    has_barriers: bool,
    floor_height: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the pushes along the rows that start at the pixel coordinates `centers` × `centers`.

    Args:
        planes: (4, R, S, S) uint8: the height in millimeters that the pads must clear; the height that the
            rest of the gripper must clear; the observed height; and the flags.
        centers: (C,) pixel coordinates.
        sizes: The gripper's dimensions in millimeters, in the order unpacked below.
        limits: Margins and distances in millimeters, in the order unpacked below.
        has_barriers: Whether the flags contain a wall or a void.
        floor_height: The height of the surface that supports the objects, in millimeters.

    Returns:
        (R, C, C) tip heights, and (2, R, C, C) forward and backward strokes, which are 0 where infeasible.
    """
    pad_thickness, pad_width, knuckle_z, knuckle_thickness, knuckle_width = sizes[:5]
    body_z, body_thickness, body_width = sizes[5:]
    margin, floor_margin, min_tip, knuckle_tolerance, min_obstacle_height = limits[:5]
    reach, max_stroke, min_distance, wall_gap, void_gap = limits[5:10]
    max_lateral_offset, max_start_offset, pile_compliance = limits[10:]
    tips = np.zeros((planes.shape[1], len(centers), len(centers)), np.int16)
    strokes = np.zeros((2, *tips.shape), np.uint8)
    movable, pads, knuckles, body, knuckle_walls, body_walls = np.zeros(
        (6, LEVEL_COUNT, planes.shape[3]), np.uint8
    )
    knuckle_half, body_half = knuckle_thickness + margin, body_thickness / 2 + margin
    for rotation in range(planes.shape[1]):
        body_height, movable_height, flags = planes[1, rotation], planes[2, rotation], planes[3, rotation]
        wall_height = body_height
        free_lengths, is_loaded = np.empty((2, 1, 1), np.int16), np.empty((2, 1, 1), np.bool_)
        has_lane_limits = False
        if has_barriers:
            wall_height = body_height * ((flags & WALL_BIT) > 0)
            movable_height = movable_height * ((flags & WALL_BIT) == 0)
            barriers = flags & (VOID_BIT if pile_compliance else VOID_BIT | WALL_BIT)
            has_lane_limits = int(np.count_nonzero(barriers)) > 0
            if has_lane_limits:
                free_lengths, is_loaded = _measure_free_lengths(
                    body_height > floor_height + _MAX_TABLE_HEIGHT, barriers, wall_gap, void_gap
                )
        for row, y in enumerate(centers):
            if abs(y - planes.shape[2] / 2) * PIXEL_MM > max_lateral_offset:
                continue
            build_profile(movable_height, y, -pad_thickness, pad_thickness, movable)
            build_profile(planes[0, rotation], y, -pad_thickness - margin, pad_thickness + margin, pads)
            build_profile(body_height, y, -knuckle_half, knuckle_half, knuckles)
            build_profile(body_height, y, -body_half, body_half, body)
            if has_barriers:
                build_profile(wall_height, y, -knuckle_half, knuckle_half, knuckle_walls)
                build_profile(wall_height, y, -body_half, body_half, body_walls)
            for column, x in enumerate(centers):
                floor = max(
                    query_max(pads, x, -pad_width / 2 - margin, pad_width / 2 + margin),
                    query_max(body, x, -body_width / 2 - margin, body_width / 2 + margin) - int(body_z),
                )
                knuckle_floor = (
                    query_max(knuckles, x, -knuckle_width / 2 - margin, knuckle_width / 2 + margin)
                    - knuckle_z
                )
                tip = max(max(floor, knuckle_floor) + floor_margin, min_tip)
                tips[rotation, row, column] = tip
                # The maps assume the pads' lowest feasible height, so a knuckle may raise them only slightly.
                if knuckle_floor > max(floor, min_tip) + knuckle_tolerance or tip > IMPASSABLE_HEIGHT / 2:
                    continue
                level = tip + min_obstacle_height
                for is_backward, direction in enumerate((1, -1)):
                    if direction * (x - planes.shape[3] / 2) * PIXEL_MM >= max_start_offset:
                        continue
                    start = pad_width / 2 if direction > 0 else -pad_width / 2 - reach
                    if query_max(movable, x, start, start + reach) <= level:
                        continue
                    stroke, contact_distance, front_column = max_stroke, 0.0, 0
                    if has_barriers:
                        front = direction * pad_width / 2
                        contact_distance = measure_clearance(movable, x, front, direction, level, reach)
                        limit, bottom = max_stroke + wall_gap, tip - floor_margin
                        knuckle_front, body_front = direction * knuckle_width / 2, direction * body_width / 2
                        stroke = -wall_gap + min(
                            measure_clearance(
                                knuckle_walls, x, knuckle_front, direction, bottom + knuckle_z, limit
                            ),
                            measure_clearance(body_walls, x, body_front, direction, bottom + body_z, limit),
                        )
                        front_column = int(x + front / PIXEL_MM)
                        if pile_compliance:
                            limit = stroke - pile_compliance
                            gaps = _sum_gaps(movable, knuckle_walls, front_column, direction, level, limit)
                            stroke = min(stroke, gaps + pile_compliance)
                    if has_lane_limits and stroke >= contact_distance + min_distance:
                        pad_rows = get_pixel_range(y, -pad_thickness, pad_thickness)
                        for lane in range(*get_pixel_range(y, -_SWATH_HALF_WIDTH, _SWATH_HALF_WIDTH)):
                            if (
                                is_loaded[is_backward, lane, front_column]
                                or pad_rows[0] <= lane < pad_rows[1]
                            ):
                                stroke = min(stroke, free_lengths[is_backward, lane, front_column])
                    if stroke >= contact_distance + min_distance:
                        strokes[is_backward, rotation, row, column] = stroke
    return tips, strokes


@numba.njit(cache=True, forceinline=True)
def _sum_gaps(
    movable: np.ndarray, walls: np.ndarray, column: int, direction: int, level: float, limit: float
) -> float:
    """Return the millimeters free above `level` between `column` and the next wall in `direction`.

    The result is `IMPASSABLE_HEIGHT` if there is no wall, or if it would exceed `limit`.
    """
    total = 0.0
    while 0 <= column < movable.shape[1] and total <= limit:
        if walls[0, np.uint64(column)] > level:
            return total
        total += PIXEL_MM * (movable[0, np.uint64(column)] <= level)
        column += direction
    return float(IMPASSABLE_HEIGHT)


@numba.njit(cache=True)
def _measure_free_lengths(
    is_occupied: np.ndarray, barriers: np.ndarray, wall_gap: float, void_gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return two (2, S, S) arrays, each forward and backward along the rows.

    The first is the length of bare table before the next wall or void in `barriers`, minus the required gap.
    The second is whether an object lies before that barrier.
    """
    size = len(is_occupied)
    free_lengths, is_loaded = np.empty((2, size, size), np.int16), np.empty((2, size, size), np.bool_)
    for is_backward in range(2):
        for row in range(size):
            length, has_object = float(IMPASSABLE_HEIGHT), False
            for step in range(size):
                column = step if is_backward else size - 1 - step
                if barriers[row, column]:
                    length, has_object = -void_gap if barriers[row, column] & VOID_BIT else -wall_gap, False
                elif is_occupied[row, column]:
                    has_object = True
                else:
                    length += PIXEL_MM
                free_lengths[is_backward, row, column] = length
                is_loaded[is_backward, row, column] = has_object
    return free_lengths, is_loaded
