"""The grasp sampler's kernel: every feasible opening at every pixel, with its geometric features."""

import numba
import numpy as np

from pushgrasp.agents.sampling.profiles import (
    IMPASSABLE_HEIGHT,
    LEVEL_COUNT,
    PIXEL_MM,
    build_profile,
    measure_clearance,
    query_max,
    query_symmetric_max,
)

GRASP_FEATURES = {
    "opening": 50.0,
    "tip_height": 50.0,
    "depth": 15.0,
    "depth_clipped": 4.0,
    "width": 30.0,
    "mid_taper": 10.0,
    "top_taper": 20.0,
    "center_offset": 10.0,
    "min_pad_gap": 4.0,
    "max_pad_gap": 10.0,
    "min_outer_clearance": 3.0,
    "max_outer_clearance": 3.0,
    "intrusion_within_2_mm": 10.0,
    "intrusion_within_5_mm": 10.0,
    "intrusion_at_knuckles": 10.0,
    "intrusion_between_pads": 10.0,
    "clearance_under_pads": 10.0,
    "object_under_pads": 10.0,
    "min_face_height": 10.0,
    "max_face_height": 10.0,
    "concavity": 15.0,
    "wedge": 6.0,
    "skew": 6.0,
    "bulge": 3.0,
    "empty_strip_count": 1.0,
    "unobserved_under_pads": 1.0,
    "unobserved_between_pads": 1.0,
    "object_rise_nearby": 15.0,
    "obstacle_rise_nearby": 15.0,
    "centroid_offset_along": 15.0,
    "centroid_offset_across": 15.0,
    "distance_below_target_top": 20.0,
    "target_size": 40.0,
    "target_radius": 50.0,
    "covered_border_fraction": 0.2,
    "loaded_hull_fraction": 0.1,
    "finger_thickness": 10.0,
    "is_removal": 1.0,
    "tilt": 30.0,
    "closing_axis_slope": 0.3,
}
"""The features of a grasp, each with its normalization scale in millimeters, degrees or as a fraction."""
FEATURE_INDEX = {name: index for index, name in enumerate(GRASP_FEATURES)}
FEATURE_SCALES = np.array(list(GRASP_FEATURES.values()), np.float32)
PROFILE_FEATURE_COUNT = 29
"""The number of leading features that `sample_grasps` measures. The others describe the target or pose."""
_MAX_CENTER_OVERSHOOT = 12.0
"""Millimeters by which the gripper's center may lie past the end of the grasped object."""
_AMPLE_PAD_GAP = 10.0


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def sample_grasps(
    planes: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    is_inside: np.ndarray,
    openings: np.ndarray,
    sizes: np.ndarray,
    limits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Find the grasps that close along the rows at the pixel coordinates `rows` × `columns`.

    One row of all the rotations forms one profile, because long loops vectorize better.

    Args:
        planes: (6, H, R, W) uint8 millimeters: the height that the pads must clear; the height that they
            would touch; the height that the rest of the gripper must clear; the height of the object to
            grasp; the height of other objects; and the mask of unobserved pixels.
        rows: (C,) pixel coordinates.
        columns: (C,) pixel coordinates.
        is_inside: (R, C, C) bool: the pixels to sample.
        openings: Ascending gaps between the pads, in millimeters.
        sizes: The gripper's dimensions in millimeters, in the order unpacked below.
        limits: Margins and depths in millimeters, in the order unpacked below.

    Returns:
        (N, 5) rotation, row, column, opening index and tip height; and (N, PROFILE_FEATURE_COUNT) features.
        Both are ordered by row first.
    """
    pad_thickness, pad_width, knuckle_z, knuckle_thickness, knuckle_width = sizes[:5]
    body_z, body_thickness, body_width = sizes[5:]
    margin, floor_margin, max_depth, min_depth = limits
    grasps = np.empty((is_inside.size * len(openings), 5), np.int16)
    features, count = np.empty((len(grasps), PROFILE_FEATURE_COUNT), np.float32), 0
    _, height, rotation_count, width = planes.shape
    max_range = max(openings[-1] + 20, body_thickness, knuckle_thickness + 4, pad_thickness + 11) + 2 * margin
    level_count = min(int(np.log2(max_range / PIXEL_MM + 1)) + 1, LEVEL_COUNT)
    profiles = np.zeros((15, level_count, rotation_count * width), np.uint8)
    center_strip, first_strip, last_strip, grasped, object_wide = profiles[:5]
    pad_limits, pads, pads_near, pads_far, knuckles, body = profiles[5:11]
    obstacles, obstacles_near, obstacles_wide, unobserved = profiles[11:]
    half_width, reach = pad_width / 2, openings[-1] / 2 + PIXEL_MM
    images = planes.reshape((6, height, rotation_count * width))
    pad_height, body_height, object_height, obstacle_height = images[1], images[2], images[3], images[4]
    for row, y in enumerate(rows):
        build_profile(object_height, y, -3.0, 3.0, center_strip)
        if center_strip[0].max() <= floor_margin:
            continue
        build_profile(images[0], y, -half_width - margin, half_width + margin, pad_limits)
        build_profile(body_height, y, -knuckle_width / 2 - margin, knuckle_width / 2 + margin, knuckles)
        build_profile(body_height, y, -body_width / 2 - margin, body_width / 2 + margin, body)
        build_profile(object_height, y, -half_width, half_width, grasped)
        build_profile(obstacle_height, y, 2 - half_width - margin, half_width + margin - 2, obstacles)
        has_feature_profiles = False
        for rotation in range(rotation_count):
            for column in range(len(columns)):
                x = columns[column] + rotation * width
                if not (is_inside[rotation, row, column] and _spans_center(grasped, x, reach, floor_margin)):
                    continue
                for opening_index, opening in enumerate(openings):
                    inner, outer = opening / 2, opening / 2 + pad_thickness
                    if query_max(center_strip, x, -inner, inner) <= floor_margin:
                        continue
                    top = query_max(grasped, x, -inner, inner)
                    max_tip = top - max(min(min_depth, top // 2), 2)
                    pad_limit = query_symmetric_max(pad_limits, x, inner - margin, outer + margin)
                    if top == IMPASSABLE_HEIGHT or pad_limit + floor_margin > max_tip:
                        continue
                    knuckle_outer = inner + knuckle_thickness
                    min_tip = max(
                        pad_limit,
                        query_symmetric_max(knuckles, x, inner - margin, knuckle_outer + margin) - knuckle_z,
                        query_max(obstacles, x, -inner, inner),
                        query_max(body, x, -body_thickness / 2 - margin, body_thickness / 2 + margin)
                        - body_z,
                    )
                    tip = max(min_tip + floor_margin, top - max_depth, floor_margin)
                    if tip > max_tip:
                        continue
                    depth = top - tip
                    level = tip + min(2.0, depth / 2)
                    if not _spans_center(grasped, x, inner + PIXEL_MM, level):
                        continue
                    left, right = _find_faces(grasped, x, inner, level)
                    if left > _MAX_CENTER_OVERSHOOT or right < -_MAX_CENTER_OVERSHOOT:
                        continue
                    if not has_feature_profiles:
                        has_feature_profiles = True
                        build_profile(pad_height, y, -half_width - margin, half_width + margin, pads)
                        build_profile(pad_height, y, -half_width - 3, half_width + 3, pads_near)
                        build_profile(pad_height, y, -half_width - 6, half_width + 6, pads_far)
                        build_profile(object_height, y, -half_width, 4 - half_width, first_strip)
                        build_profile(object_height, y, half_width - 4, half_width, last_strip)
                        build_profile(object_height, y, -30.0, 30.0, object_wide)
                        build_profile(obstacle_height, y, -half_width - 4, half_width + 4, obstacles_near)
                        build_profile(obstacle_height, y, -30.0, 30.0, obstacles_wide)
                        build_profile(images[5], y, -3.0, 3.0, unobserved)
                    under_pads = query_symmetric_max(pads, x, inner - margin, outer + margin)
                    mid_left, mid_right = _find_faces(grasped, x, inner, tip + depth / 2)
                    top_left, top_right = _find_faces(grasped, x, inner, top - min(3.0, depth / 2))
                    first_left, first_right = _find_faces(first_strip, x, inner, level)
                    last_left, last_right = _find_faces(last_strip, x, inner, level)
                    center_left, center_right = _find_faces(center_strip, x, inner, level)
                    first_width, last_width = first_right - first_left, last_right - last_left
                    center_width, midpoint = center_right - center_left, (left + right) / 2
                    empty_strip_count = int(first_width < 0) + int(last_width < 0) + int(center_width < 0)
                    is_solid = empty_strip_count == 0
                    gaps = (left + inner, inner - right)
                    clearances = (
                        measure_clearance(pads, x, -outer, -1, tip, 8.0),
                        measure_clearance(pads, x, outer, 1, tip, 8.0),
                    )
                    faces = (query_max(grasped, x, left, left + 4), query_max(grasped, x, right - 4, right))
                    values = (
                        opening,
                        tip,
                        depth,
                        min(depth, 10.0),
                        right - left,
                        right - left - mid_right + mid_left,
                        right - left - top_right + top_left,
                        abs(midpoint),
                        min(min(gaps), 12.0),
                        min(max(gaps), 30.0),
                        min(clearances),
                        max(clearances),
                        _clip_rise(query_symmetric_max(pads_near, x, inner - 2, outer + 3), tip),
                        _clip_rise(query_symmetric_max(pads_far, x, inner - 5, outer + 6), tip),
                        _clip_rise(
                            query_symmetric_max(knuckles, x, inner, knuckle_outer + 4) - knuckle_z, tip
                        ),
                        _clip_rise(query_max(obstacles_near, x, -inner, inner), tip),
                        max(min(tip - under_pads, 20.0), -30.0),
                        _clip_rise(query_symmetric_max(grasped, x, inner, outer), tip),
                        min(min(faces) - tip, 30.0),
                        min(max(faces) - tip, 30.0),
                        float(top - query_max(center_strip, x, midpoint - 3, midpoint + 3)),
                        is_solid * min(abs(first_width - last_width), 30.0),
                        is_solid * min(abs(first_right + first_left - last_right - last_left), 40.0) / 2,
                        is_solid * min(max(center_width - (first_width + last_width) / 2, -10), 10),
                        float(empty_strip_count),
                        float(
                            query_max(unobserved, x, inner, outer) + query_max(unobserved, x, -outer, -inner)
                        ),
                        float(query_max(unobserved, x, -inner, inner)),
                        _clip_rise(query_max(object_wide, x, -inner, inner), float(top)),
                        _clip_rise(query_max(obstacles_wide, x, left - 6, right + 6), float(top)),
                    )
                    for index in range(PROFILE_FEATURE_COUNT):
                        features[count, index] = values[index]
                    grasps[count] = (rotation, row, column, opening_index, int(tip + 0.5))
                    count += 1
                    # A wider opening cannot improve a full-depth grasp that has ample gaps on the bare table.
                    is_full_depth = tip <= max(top - max_depth, floor_margin, under_pads + floor_margin)
                    if min(gaps) >= _AMPLE_PAD_GAP and is_full_depth and under_pads < 6:
                        break
    return grasps[:count], features[:count]


def score_grasps_heuristically(features: np.ndarray) -> np.ndarray:
    """Return (N,) logits that favor deep, square grasps with clearance, from (N, F) normalized `features`."""
    value = dict(zip(GRASP_FEATURES, (features * FEATURE_SCALES).T, strict=True))
    clearance = np.minimum(value["min_pad_gap"], 6) + np.minimum(value["min_outer_clearance"], 4)
    misalignment = (
        value["wedge"] + value["skew"] + 5 * value["empty_strip_count"] + value["center_offset"] / 4
    )
    return 0.25 * clearance + 0.08 * value["depth"] - 0.1 * misalignment - 0.002 * value["opening"] - 4


@numba.njit(cache=True, forceinline=True)
def _spans_center(profile: np.ndarray, center: float, reach: float, level: float) -> bool:
    """Return whether both pads may touch a height above `level` before they pass `center` by too much."""
    limit = _MAX_CENTER_OVERSHOOT + 2 * PIXEL_MM
    return min(query_max(profile, center, -reach, limit), query_max(profile, center, -limit, reach)) > level


@numba.njit(cache=True, forceinline=True)
def _find_faces(profile: np.ndarray, center: float, half_opening: float, level: float) -> tuple[float, float]:
    """Return the offsets from `center` at which the two closing pads first touch a height above `level`."""
    return (
        measure_clearance(profile, center, -half_opening, 1, level, 2 * half_opening) - half_opening,
        half_opening - measure_clearance(profile, center, half_opening, -1, level, 2 * half_opening),
    )


@numba.njit(cache=True, forceinline=True)
def _clip_rise(height: float, level: float) -> float:
    return min(max(height - level, -12.0), 30.0)
