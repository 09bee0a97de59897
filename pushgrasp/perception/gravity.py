"""Distinguishes the floor from walls in a frame that has no camera pose."""

import itertools
import math

import numpy as np

from pushgrasp.perception.planes import MIN_SCORE, Plane

MAX_COST, MIN_COST_MARGIN = 3.8, 1.2
"""The floor's cost must be below the first value, and below every other plane's by the second."""
WALL_ANGLES = (70.0, 105.0)
"""The range of angles between a floor's normal and a wall's, in degrees. A smaller angle is a slope."""
MIN_RELATIVE_SCORE = 0.15
"""A plane with less than this fraction of another's score is too small to disqualify it."""
MIN_CONFIRMED_SCORE = 0.035
"""The minimum score of a floor that a wall confirms."""
_MAX_CUE_COST = 2.0
_DEGREES_PER_COST, _GAP_PER_COST = 20.0, 0.01
_GRAZING_ANGLE, _GRAZING_DEGREES_PER_COST = 65.0, 6.0


def select_floor_plane(planes: list[Plane], target_points: np.ndarray) -> Plane | None:
    """Return the one of `planes` that is the floor, or None if the evidence is ambiguous.

    A plane is plausible as the floor if the camera is upright and looks down on it, and if the target, given
    by (N, 3) `target_points` in the optical frame, rests on it. Neither cue can override the other.
    """
    costs = [
        _compute_orientation_cost(plane.normal) + _compute_support_cost(plane, target_points)
        if _has_valid_walls(plane, planes) and _has_enough_evidence(plane, planes)
        else math.inf
        for plane in planes
    ]
    best, second_best = sorted([*costs, math.inf, math.inf])[:2]
    return planes[costs.index(best)] if best < min(MAX_COST, second_best - MIN_COST_MARGIN) else None


def _compute_orientation_cost(up: np.ndarray) -> float:
    """Return the cost of the camera's roll and pitch if `up`, in the optical frame, is vertical."""
    x, y, z = up
    # For an upright camera, `up` lies on the arc from -z (looking down) to -y (looking level).
    roll = math.degrees(math.asin(min(math.hypot(x, max(y, 0)), 1)))
    pitch = math.degrees(math.acos(np.clip(-z, -1, 1)))
    grazing_cost = max(pitch - _GRAZING_ANGLE, 0) / _GRAZING_DEGREES_PER_COST
    return min(roll / _DEGREES_PER_COST, _MAX_CUE_COST) + grazing_cost


def _compute_support_cost(plane: Plane, target_points: np.ndarray) -> float:
    gap = np.percentile(plane.compute_heights(target_points), 2)
    return float(np.clip(gap / _GAP_PER_COST, 0, _MAX_CUE_COST))


def _has_enough_evidence(floor: Plane, planes: list[Plane]) -> bool:
    """Return whether `floor` is large or confirmed by a bin's sides; otherwise it may be an object's face."""
    cosines = np.array([plane.normal @ floor.normal for plane in planes if plane is not floor])
    has_wall = len(cosines) >= 3 or (np.abs(cosines) < 0.2).any()
    return floor.score >= (MIN_CONFIRMED_SCORE if has_wall else MIN_SCORE)


def _has_valid_walls(floor: Plane, planes: list[Plane]) -> bool:
    """Return whether the other `planes` are vertical walls or the opposite sloping sides of a bin.

    Seen from one of a bin's sides, the other planes overhang or slope without an opposite counterpart.
    """
    slope_directions = []
    for plane in planes:
        if plane is floor or plane.score < MIN_RELATIVE_SCORE * floor.score:
            continue
        cosine = plane.normal @ floor.normal
        if (angle := math.degrees(math.acos(np.clip(cosine, -1, 1)))) > WALL_ANGLES[1]:
            return False
        if angle < WALL_ANGLES[0]:
            direction = plane.normal - cosine * floor.normal
            slope_directions.append(direction / np.linalg.norm(direction))
    pairs = itertools.combinations(slope_directions, 2)
    return not slope_directions or any(first @ second < -0.85 for first, second in pairs)
