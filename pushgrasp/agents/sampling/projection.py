"""The projection of continuous planar poses to feasible vertical actions."""

import cv2
import numpy as np

from pushgrasp.agents.sampling.feasibility import FeasibilityChecker
from pushgrasp.agents.sampling.grasps import score_grasps_heuristically
from pushgrasp.agents.sampling.grid import create_actions
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PUSH, REMOVE, TRAVEL_HEIGHT, ActionBatch
from pushgrasp.core.workspace import Workspace


def project_to_feasible_actions(
    space: ActionSpace,
    local: LocalHeightmap,
    workspace: Workspace,
    primitive: np.ndarray,
    xy: np.ndarray,
    yaw: np.ndarray,
    stroke: np.ndarray,
    opening: np.ndarray | None = None,
) -> tuple[ActionBatch, np.ndarray]:
    """Give N planar poses a height and an opening. An infeasible action stays above the objects.

    Args:
        space: Provides the gripper and the geometric limits.
        local: A heightmap that covers the poses.
        workspace: The bounds of the actions.
        primitive: (N,) primitive indices.
        xy: (N, 2) world positions.
        yaw: (N,) radians.
        stroke: (N,) the requested length of each push, in meters.
        opening: (N,) requested openings, of which the nearest feasible is used. None or NaN selects the best.

    Returns:
        The actions, and an (N,) mask of the feasible ones.
    """
    centers = (xy - local.center) / LOCAL_RESOLUTION + (len(local.observed_height_mm) - 1) / 2

    def rotate_to_poses(image: np.ndarray, size: int) -> np.ndarray:
        flags, rotated = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP, []
        for center, cos, sin in zip(centers, np.cos(yaw), np.sin(yaw), strict=True):
            axes = np.array([[cos, -sin], [sin, cos]])
            affine = np.column_stack([axes, center - axes.sum(axis=1) * (size - 1) / 2])
            rotated.append(cv2.warpAffine(image, affine, (size, size), flags=flags))
        return np.array(rotated)

    checker = FeasibilityChecker(local, space.gripper, space.geometry, rotate_to_poses, np.zeros(1))
    push_heights, (max_strokes, _) = checker.find_pushes()
    is_push = primitive == PUSH
    tips = np.where(is_push, push_heights.ravel(), checker.compute_hover_heights())
    is_feasible = is_push & (max_strokes.ravel() > 0)
    extents = np.where(is_feasible, np.minimum(max_strokes.ravel() / 1000, stroke), stroke) * is_push
    for grasp_primitive in {GRASP, REMOVE}.intersection(primitive.tolist()):
        grasps = checker.find_grasps(np.zeros(1, int), is_removal=grasp_primitive == REMOVE)
        errors = np.nan if opening is None else np.abs(opening[grasps.pixels[0]] - grasps.openings)
        order = np.argsort(np.where(np.isnan(errors), score_grasps_heuristically(grasps.features), -errors))
        order = order[primitive[grasps.pixels[0, order]] == grasp_primitive]
        rows = grasps.pixels[0, order]
        tips[rows], extents[rows], is_feasible[rows] = (
            grasps.tip_heights_mm[order],
            grasps.openings[order],
            True,
        )
    is_feasible &= workspace.contains(xy) & (primitive < space.primitive_count)
    position = np.column_stack([xy, np.minimum(tips / 1000, TRAVEL_HEIGHT)])
    return create_actions(workspace, space.gripper, primitive, position, yaw, extents), is_feasible
