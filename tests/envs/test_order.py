"""`OrderTask` on a simulated rig: where each load goes, and what is reported."""

import contextlib

import numpy as np
import pytest
from blocks import create_block

from pushgrasp.cells.loading import CELLS
from pushgrasp.core.action import Action
from pushgrasp.envs.order import OUTSIDE_REASON, ItemResult, OrderTask
from pushgrasp.evaluation.target_finders import GroundTruth
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Limits
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

CELL = CELLS["one-camera"]
POSITIONS = [(0.5, -0.4), (0.3, -0.4)]
LEFT, RIGHT = create_block(x=0.45, y=-0.1), create_block(x=0.6, y=-0.1)
GRASP_LEFT, REMOVE_RIGHT = Action("grasp", (0.45, -0.1, 0.02), 0.0), Action("remove", (0.6, -0.1, 0.02), 0.0)


@contextlib.contextmanager
def open_order(*bodies, positions=POSITIONS, is_stageable=True):
    """Yield the task in the first item's turn, and its simulator. The items are the first of `bodies`."""
    simulator, scene = open_simulator("mujoco", CELL), Scene("test", bodies)
    Robot(simulator).load(scene)
    with contextlib.closing(SimulatedRig(simulator)) as rig:
        indices = range(len(positions))
        task = OrderTask(rig, [ItemResult(f"body {index}", positions[index]) for index in indices])
        finders = list(map(GroundTruth(rig, scene).create_finder, indices))
        task.begin_order(task.capture_frames(), finders, indices if is_stageable else ())
        task.begin_turn(0, Limits(5))
        yield task, simulator


@pytest.mark.slow
def test_item_that_is_removed_as_an_obstacle_goes_to_its_own_position():
    with open_order(LEFT, RIGHT) as (task, simulator):
        step = task.execute(REMOVE_RIGHT)
        assert (step.outcome, step.taken_names) == (None, ("body 1",))
        assert (task.results[1].outcome, task.results[1].reason) == ("placed", "lifted in the turn of item 1")
        assert task.execute(GRASP_LEFT).outcome == "success"
        assert task.begin_turn(1, Limits(5)) is None
        np.testing.assert_allclose(simulator.poses()[:, :2], POSITIONS, atol=0.005)


def test_obstacle_is_discarded_even_if_the_policy_grasps_it_as_the_target():
    with open_order(RIGHT, LEFT, positions=POSITIONS[:1]) as (task, simulator):
        step = task.execute(GRASP_LEFT)
        assert (step.outcome, step.taken, step.taken_names) == (None, (-1,), ())
        assert simulator.poses()[1, :2] == pytest.approx(CELL.discard, abs=0.01)
        task.end_turn("out of actions")
        assert task.results[0].outcome == "not picked"


def test_two_items_that_are_lifted_together_are_put_back():
    top = create_block((0.03, 0.03, 0.02), x=0.45, y=-0.1, bottom=0.05)
    with open_order(LEFT, top) as (task, simulator):
        assert task.execute(GRASP_LEFT).taken == ()
        np.testing.assert_allclose(simulator.poses()[:, :3], [LEFT.pose[:3], top.pose[:3]], atol=0.005)


@pytest.mark.parametrize("is_stageable", [True, False])
def test_item_on_another_object_is_lowered_to_the_table(is_stageable):
    top, base = create_block(bottom=0.05), create_block((0.12, 0.12, 0.05))
    with open_order(top, base, positions=POSITIONS[:1], is_stageable=is_stageable) as (task, simulator):
        release_heights, end_grasp = [], task._rig.gripper.load.end_grasp
        task._rig.gripper.load.end_grasp = lambda: (
            release_heights.append(simulator.poses()[0, 2]),
            end_grasp(),
        )
        step = task.execute(Action("grasp", (0.5, 0, 0.08), 0.0))
        assert release_heights[-1] == pytest.approx(0.025, abs=0.002)
        assert step.outcome == (None if is_stageable else "success")
        assert task.observe().target.any() == is_stageable


def test_occupied_position_is_reported_without_an_action():
    with open_order(LEFT, RIGHT, positions=[(0.6, -0.1)]) as (task, _):
        assert task.begin_turn(0, Limits(5)) is None
        assert task.results[0].outcome == "position occupied"


def test_item_that_is_pushed_from_its_position_is_reported():
    with open_order(LEFT, RIGHT, positions=[(0.4, 0.0), POSITIONS[1]]) as (task, _):
        assert task.execute(GRASP_LEFT).outcome == "success"
        task.begin_turn(1, Limits(5))
        task.execute(Action("push", (0.4, -0.04, 0.01), np.pi / 2, (0.4, 0.05, 0.01)))
        assert task.results[0].outcome == "displaced"


def test_item_that_leaves_the_gripper_is_reported(monkeypatch):
    with open_order(LEFT, RIGHT) as (task, simulator):
        plan_staging = task._plan_staging

        def drop_load(*arguments):
            poses = simulator.poses()
            poses[0, :3] = (0.0, -0.8, 0.025)
            simulator.set_poses(poses)
            return plan_staging(*arguments)

        monkeypatch.setattr(task, "_plan_staging", drop_load)
        assert not task.execute(GRASP_LEFT).grasped
        assert task.results[0].outcome == "dropped"


def test_item_outside_the_workspace_is_reported_without_an_action():
    with open_order(create_block(x=0.5, y=-0.26), LEFT) as (task, _):
        assert task.begin_turn(0, Limits(5)) is None
        assert (task.results[0].outcome, task.results[0].reason) == ("lost", OUTSIDE_REASON)


def test_item_that_straddles_the_workspace_edge_is_delivered_by_its_center():
    bar = create_block((0.03, 0.09, 0.03), x=0.5, y=-0.22)
    with open_order(bar, positions=[(0.5, 0.0)], is_stageable=False) as (task, simulator):
        assert task.execute(Action("grasp", (0.5, -0.215, 0.01), 0.0)).outcome == "success"
        assert simulator.poses()[0, :2] == pytest.approx((0.5, 0.0), abs=0.006)
