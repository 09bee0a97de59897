"""The policy's reachability mask, against execution in simulation."""

from dataclasses import replace

import numpy as np

from pushgrasp.cells.loading import CELLS
from pushgrasp.control.reachability import compute_reachable_mask
from pushgrasp.core.action import GRASP, PUSH, ActionBatch
from pushgrasp.core.cell import Fixture
from pushgrasp.core.pose import compute_approach
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator


def test_mask_predicts_unreachable_poses_and_link_collisions():
    # The fingers pass under both fixtures, so that only the links which the mask checks can touch them.
    fixtures = Fixture((0.3, -0.4, 0.33), (0.33, 0.4, 0.36)), Fixture((0.3, 0.3, 0.3), (0.7, 0.32, 0.6))
    cell, rng, count = replace(CELLS["tote"], fixtures=fixtures), np.random.default_rng(0), 80
    primitive, position = (
        rng.choice([PUSH, GRASP], count),
        rng.uniform((0.45, -0.15, 0.07), (0.7, 0.15, 0.1), (count, 3)),
    )
    end = position + (primitive == PUSH)[:, None] * rng.uniform(-0.06, 0.06, (count, 3)) * (1, 1, 0)
    approach = compute_approach(rng.choice([0, 15, 30, 45], count), rng.uniform(-np.pi, np.pi, count))
    actions = ActionBatch(primitive, position, rng.uniform(-3, 3, count), end, approach=approach)
    robot = Robot(open_simulator("mujoco", cell))
    robot.load(Scene("empty", ()))
    faults = [robot.execute(actions[index]).fault for index in range(count)]
    is_executed, mask = np.array([fault is None for fault in faults]), compute_reachable_mask(actions, cell)
    assert {None, "unreachable", "collided"} <= set(faults)
    assert is_executed[mask].all()
    assert mask[is_executed].mean() > 0.85
    assert compute_reachable_mask(actions.take(np.zeros(count, bool)), cell).shape == (0,)
