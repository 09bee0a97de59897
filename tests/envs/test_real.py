"""`RealTask` on a simulated rig: refusals, and the decision whether the target was picked."""

import math
from dataclasses import replace

import numpy as np
import pytest
from blocks import create_block, create_tilted_grasp
from simulated_rig import open_task

from pushgrasp.cells.loading import CELLS
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.cell import Fixture
from pushgrasp.core.observation import Observation
from pushgrasp.envs.grasp_evidence import compute_surface_height
from pushgrasp.safety.shield import Shield
from pushgrasp.safety.specification import load_specification

BIN, TABLE = CELLS["bin"], CELLS["table"]
GRASP = Action("grasp", (0.45, 0, 0.02), 0.0)


@pytest.mark.parametrize(
    ("cell", "action", "reason"),
    [
        (BIN, Action("grasp", (0.8, 0, 0.02), 0.0), "outside the workspace"),
        (BIN, Action("push", (0.5, 0.2, 0.2), 0.0, (0.5, 0.29, 0.2)), "outside the workspace"),
        (BIN, Action("grasp", (0.5, 0, -0.01), 0.0), "above the table, got -0.010"),
        (BIN, Action("grasp", (0.5, 0.1, 0.02), math.pi / 2), "would hit fixture[2]"),
        (BIN, Action("push", (0.5, -0.06, 0.02), 0.0, (0.5, -0.14, 0.02)), "would hit fixture[1]"),
        (BIN, replace(GRASP, opening=0.2), "opening = 0.2 m"),
        (BIN, create_tilted_grasp(0.5, 0, 30, 90), "max_tilt = 0"),
        (CELLS["tote"], create_tilted_grasp(0.4, 0, 45, 180), "out of the arm's reach"),
        (CELLS["tote"], replace(create_tilted_grasp(0.5, 0.05, 30, 90), yaw=math.pi / 2), "below the table"),
        (CELLS["paper"], replace(GRASP, primitive="remove"), "no discard place"),
        (replace(TABLE, discard=(0.2, -0.85)), GRASP, "out of the arm's reach"),
        (
            replace(TABLE, fixtures=(Fixture((0.2, -0.32, 0), (0.6, -0.3, 1.0)),)),
            GRASP,
            "would hit fixture[1]",
        ),
        (
            replace(TABLE, fixtures=(Fixture((0.3, -0.2, 0.6), (0.34, 0.2, 0.64)),)),
            GRASP,
            "arm would hit fixture[1]",
        ),
    ],
)
def test_unsafe_action_is_counted_and_not_executed(cell, action, reason):
    with open_task(cell) as (task, rig, _):
        park_pose, step = rig.arm.flange, task.execute(action)
        assert reason in step.fault
        assert step.motion is None
        assert rig.arm.flange is park_pose


def test_shield_filters_actions_of_any_policy(tmp_path):
    (tmp_path / "rules.stl").write_text("always pushes < 1\n")
    shield = Shield(load_specification(tmp_path / "rules.stl"), "hard", TABLE.gripper, cell=TABLE)
    with open_task(TABLE, shield=shield) as (task, rig, _):
        park_pose, step = rig.arm.flange, task.execute(Action("push", (0.38, 0, 0.01), 0.0, (0.46, 0, 0.01)))
        assert step.outcome == "refused"
        assert rig.arm.flange is park_pose


@pytest.mark.slow
def test_only_lifting_the_target_succeeds():
    with open_task(TABLE) as (task, _, simulator):
        step = task.execute(Action("grasp", (0.6, 0.08, 0.02), 0.0, opening=0.07))
        assert (step.outcome, step.grasped, len(step.taken)) == (None, False, 1)
        assert simulator.poses()[1, :2] == pytest.approx(TABLE.discard, abs=0.01)
        assert task.execute(Action("grasp", (0.45, 0.12, 0.02), 0.0)).taken == ()
        assert task.execute(GRASP).outcome == "success"


@pytest.mark.parametrize("discard", [None, TABLE.discard])
@pytest.mark.parametrize("grasp_height", [0.06, 0.045])
def test_lifting_an_object_off_the_target_is_not_a_success(discard, grasp_height):
    target = create_block((0.03, 0.12, 0.05))
    top = create_block((0.05, 0.05, 0.04), bottom=0.05)
    with open_task(replace(TABLE, discard=discard), target, top) as (task, _, simulator):
        step = task.execute(Action("grasp", (0.5, 0, grasp_height), 0.0))
        assert step.motion.opening.min() == pytest.approx(0.05, abs=0.002)
        assert (step.outcome, step.grasped) == (None, False)
        assert simulator.poses()[0, :3] == pytest.approx(target.pose[:3], abs=0.003)


def test_target_is_put_back_in_a_cell_without_a_discard_place():
    with open_task(replace(TABLE, discard=None)) as (task, _, simulator):
        assert task.execute(GRASP).outcome == "success"
        assert simulator.poses()[0, :3] == pytest.approx((0.45, 0, 0.025), abs=0.003)


def test_surface_height_is_the_travel_height_over_unobserved_pixels():
    workspace = TABLE.workspace
    height = np.full(workspace.shape, 0.04, np.float32)

    def compute_height(action):
        empty = np.zeros((*height.shape, 3), np.uint8)
        return compute_surface_height(
            Observation(workspace, height, empty, empty[..., 0]), action, TABLE.gripper
        )

    vertical, tilted = (create_tilted_grasp(0.5, 0.05, tilt, 90) for tilt in (0, 30))
    assert compute_height(vertical) == compute_height(tilted) == pytest.approx(0.04)
    assert compute_height(replace(vertical, position=(0.5, workspace.y[1] - 0.01, 0.01))) == TRAVEL_HEIGHT
    positions = workspace.to_world(np.moveaxis(np.indices(height.shape), 0, -1))
    height[np.linalg.norm(positions - (0.5, -0.07), axis=-1) < 0.01] = np.nan
    assert compute_height(vertical) == pytest.approx(0.04)
    assert compute_height(tilted) == TRAVEL_HEIGHT
