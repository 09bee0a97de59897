"""Which candidate actions the arm can execute without a link touching a fixture."""

import functools

import numpy as np

from pushgrasp.control.collisions import build_collision_model, find_fixture_contacts, stack_fixtures
from pushgrasp.core.action import PUSH, TRAVEL_HEIGHT, ActionBatch
from pushgrasp.core.cell import Cell
from pushgrasp.core.kinematics import WRIST_YAWS, Kinematics
from pushgrasp.core.pose import VERTICAL_APPROACH, project_to_height

BODY_MARGIN, ARM_MARGIN = 0.001, 0.005
"""The clearances from the fixtures, in meters. The arm's also covers the gaps between path samples."""
_APPROACH_FRACTIONS = np.linspace(0, 1, 9)[1:]
_STROKE_FRACTIONS = np.linspace(0, 1, 4)[1:]
_RADII = np.arange(0.2, 2.0, 0.005) + 1e-9


def compute_reachable_mask(actions: ActionBatch, cell: Cell) -> np.ndarray:
    """Return whether the arm reaches the whole path of each action with no link on a fixture, shape (N,).

    The path is the descent from `TRAVEL_HEIGHT`, a push's stroke, and the retreat. The links are the upper
    arm, the forearm, the wrist and the gripper's body. The fingers and the objects are not checked.
    """
    kinematics, fixtures = Kinematics.from_cell(cell), stack_fixtures(cell.fixtures)
    model = build_collision_model(kinematics.model, cell.gripper)
    # The controllers use the equivalent yaw in [-π/2, π/2), which matters to a limited wrist joint.
    closing_yaw, approach = (actions.closing_yaw + np.pi / 2) % np.pi - np.pi / 2, actions.approach
    is_reachable = np.ones(len(actions), bool)

    def check_segment(
        selected: np.ndarray, start: np.ndarray, end: np.ndarray, fractions: np.ndarray
    ) -> None:
        indices = np.flatnonzero(selected)
        if not len(indices):
            return
        tips = start[indices, None] + fractions[:, None] * (end - start)[indices, None]
        joints, is_valid = kinematics.solve_reachable_joints(
            tips, closing_yaw[indices, None], approach[indices, None]
        )
        is_reachable[indices] = is_valid.all(axis=1)
        joints, indices = joints[is_reachable[indices]], indices[is_reachable[indices]]
        if len(fixtures) and len(indices):
            frames = kinematics.compute_link_frames(joints.reshape(-1, joints.shape[-1]))
            for solids, margin in ((model.body, BODY_MARGIN), (model.arm, ARM_MARGIN)):
                contacts = find_fixture_contacts(solids, frames, fixtures, margin=margin)
                is_reachable[indices] &= (contacts.reshape(len(indices), -1) < 0).all(axis=1)

    start, end, is_push = actions.position, actions.end, actions.primitive == PUSH
    # The lowest pose rejects most infeasible candidates, so it is checked first.
    check_segment(is_reachable, start, start, np.zeros(1))
    check_segment(is_reachable, start, project_to_height(start, approach, TRAVEL_HEIGHT), _APPROACH_FRACTIONS)
    check_segment(is_reachable & is_push, start, end, _STROKE_FRACTIONS)
    retreat = project_to_height(end, approach, TRAVEL_HEIGHT)
    check_segment(is_reachable & is_push, end, retreat, _APPROACH_FRACTIONS)
    return is_reachable


def can_descend(kinematics: Kinematics, xy: np.ndarray) -> np.ndarray:
    """Return whether the vertical gripper can descend to the table at each (N, 2) point, at every yaw."""
    heights = np.linspace(TRAVEL_HEIGHT, 0, 3)
    tips = np.stack(np.broadcast_arrays(xy[:, :1], xy[:, 1:], heights), axis=-1)
    _, is_valid = kinematics.solve_reachable_joints(
        tips[:, None], np.array(WRIST_YAWS)[:, None], VERTICAL_APPROACH
    )
    return is_valid.all(axis=(1, 2))


@functools.lru_cache(maxsize=64)
def compute_radial_range(kinematics: Kinematics) -> tuple[float, float] | None:
    """Return the distances from the base axis, toward the workspace, between which `can_descend` holds."""
    direction = np.cos(kinematics.bearing), np.sin(kinematics.bearing)
    indices = np.flatnonzero(can_descend(kinematics, np.outer(_RADII, direction)))
    longest_run = max(np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1), key=len)
    return (float(_RADII[longest_run[0]]), float(_RADII[longest_run[-1]])) if len(longest_run) else None
