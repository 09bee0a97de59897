"""Evaluate pushes by the graspability of the target afterward."""

import numpy as np

from pushgrasp.core.action import ActionBatch
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.workspace import Workspace
from pushgrasp.sim.planar.footprints import Footprints
from pushgrasp.sim.planar.graspability import estimate_graspability
from pushgrasp.sim.planar.sliding import compute_pusher_sizes, simulate_push

STROKE_FRACTIONS, STROKE_WEIGHTS = np.array([0.78, 0.89, 1.0]), np.array([0.3, 0.2, 0.5])
"""A push's value is a weighted mean over shortened strokes, as a lagging arm stops early."""
EDGE_MARGIN = 0.012
"""Meters from the workspace's edge within which the target counts as lost, to cover model error."""
TOPPLE_HEIGHT = 0.018
"""The height in meters above which a push is discounted, as the model cannot predict toppling."""
SECURE_GRASP_DEPTH = 0.024
"""Meters by which the target must exceed a neighbor's height for the neighbor not to obstruct a grasp."""


def evaluate_pushes(
    footprints: Footprints, target: int, pushes: ActionBatch, gripper: Gripper, workspace: Workspace
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K,) values of K `pushes`, and the (K, N, 3) resulting (x, y, rotation) of the objects.

    As on the push map, a value is the next grasp's success probability, or up to 0.5 for the free space
    around the object with the index `target`, whichever is larger.
    """
    is_target_part = footprints.object_indices == target
    target_height = footprints.part_heights[is_target_part].max()
    heights_above_tips = footprints.part_heights - (
        target_height - min(SECURE_GRASP_DEPTH, target_height / 2)
    )
    finger_thicknesses = np.zeros(len(is_target_part))
    for box in gripper.compute_finger_boxes(0.0):
        finger_thicknesses[heights_above_tips > box.bottom] = 2 * box.half_x
    pusher_sizes, pad_sizes = compute_pusher_sizes(gripper), (gripper.finger_thickness, gripper.finger_width)
    gripper_sizes = (gripper.opening, *pad_sizes, gripper.adjustable)
    strokes = np.linalg.norm(pushes.end - pushes.position, axis=1)[:, None] * STROKE_FRACTIONS
    graspability, planar_poses = (
        np.empty((*strokes.shape, 2)),
        np.empty((*strokes.shape, len(footprints.centers), 3)),
    )
    for index, (start, yaw) in enumerate(zip(pushes.position, pushes.yaw, strict=True)):
        vertices, planar_poses[index] = simulate_push(footprints, start, yaw, pusher_sizes, strokes[index])
        for stroke_index, outlines in enumerate(vertices):
            graspability[index, stroke_index] = estimate_graspability(
                outlines,
                footprints.vertex_counts,
                is_target_part,
                finger_thicknesses,
                planar_poses[index, stroke_index, target],
                gripper_sizes,
            )
    confidence = np.where(pushes.position[:, 2:] > TOPPLE_HEIGHT, 0.55, 0.95)
    values = np.maximum(
        confidence * graspability[..., 0], 0.25 + 0.25 * np.minimum(1.5 * graspability[..., 1], 1)
    )
    is_in_workspace = workspace.contains(planar_poses[..., target, :2], margin=EDGE_MARGIN)
    return (values * is_in_workspace) @ STROKE_WEIGHTS, planar_poses[:, -1]
