"""The messages that explain why a grid offers no action."""

import cv2
import numpy as np

from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION
from pushgrasp.core.action import GRASP, TRAVEL_HEIGHT


def get_ungraspable_reason(grid: ActionGrid, can_reorient: bool = False) -> str | None:
    """Return why the target is too thin, tall or wide to grasp even in isolation, or None if it is not.

    Its height and width do not count if an action `can_reorient` it.
    """
    if grid.is_target_occluded:
        return None
    local, geometry, opening = grid.local, grid.geometry, grid.gripper.opening
    top_mm = int((local.observed_height_mm * local.target).max())
    thickness_mm = max(top_mm - local.floor_height_mm, 0)
    has_grasp = len(grid.grasp_features) > 0 and grid.has_candidates(GRASP)
    if not thickness_mm:
        return "the target has no height: it is too thin, or its depth is missing"
    if thickness_mm < 2000 * geometry.floor_margin:
        return (
            f"the target is too thin to grasp: it is {thickness_mm} mm high, "
            f"and the fingertips stay {1000 * geometry.floor_margin:.0f} mm above the table"
        )
    if can_reorient:
        return None
    if top_mm >= 1000 * TRAVEL_HEIGHT and not has_grasp:
        return f"the target is too tall: it reaches above the gripper's travel height of {TRAVEL_HEIGHT} m"
    # Only the cross-section within reach of the fingers counts, such as a bowl's rim or a bottle's neck.
    level = max(top_mm - 1000 * geometry.grasp_depth, top_mm - thickness_mm / 2)
    is_hidden = local.unobserved_mask | (local.observed_height_mm > top_mm)
    width, is_convex = _measure_width(
        local.target * local.workspace_mask * (local.estimated_height_mm > level), is_hidden
    )
    # The fingers fit around the corner of a wide convex box but cannot hold it, unlike a mug's handle.
    if width > opening and (is_convex or not has_grasp):
        return (
            f"the target is too wide to grasp: it is {width * 1000:.0f} mm across, "
            f"and the gripper opens {opening * 1000:.0f} mm"
        )
    return None


def get_infeasibility_reason(grid: ActionGrid) -> str:
    """Return the message for a grid in which no candidate remains."""
    if grid.has_topple_risk:
        return "no grasp of the target would hold, and a push might topple the tall objects near it"
    return "there is no room for the gripper to grasp the target or to push anything near it"


def _measure_width(mask: np.ndarray, is_hidden: np.ndarray) -> tuple[float, bool]:
    """Return the diameter in meters of the largest disc in `mask`, and whether its visible part is convex."""
    if not mask.any():
        return 0.0, True
    closed = cv2.morphologyEx(np.pad(mask, 3), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    radius = cv2.distanceTransform(closed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE).max() - 0.5
    outline = max(
        cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea
    )
    hull_mask = cv2.fillConvexPoly(np.zeros_like(closed), cv2.convexHull(outline), 1).astype(bool)
    filled = cv2.drawContours(np.pad(is_hidden, 3), [outline], -1, (1,), cv2.FILLED)
    return float(2 * radius * LOCAL_RESOLUTION), bool(filled[hull_mask].mean() > 0.9)
