from dataclasses import replace

import numpy as np
import pytest
from scene_builders import CEILING, create_block

from pushgrasp import Action, InputError, load_cell
from pushgrasp.core.cell import Fixture
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.scenes.arrangements import heap, tote, tote_alone
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Case, Limits, get_held_out_objects
from pushgrasp.sim.simulator import open_simulator

GRASP = Action("grasp", (0.5, 0, 0.01), 0)


def reset_task(task, scene):
    return task.reset(scene, Limits(3), np.random.default_rng(0))


def test_a_scene_whose_target_is_outside_the_workspace_is_sampled_again(exact_task):
    positions = iter([0.9, 0.95, 0.5])
    case = Case("", "", lambda rng: Scene("edge", (create_block("cube", next(positions)),), 0), Limits(1))
    assert reset_task(exact_task, case.draw(0)[0]).target.any()
    assert exact_task.draw_count == 3


def test_sampling_stops_after_50_invalid_scenes(exact_task):
    case = Case("", "", lambda rng: Scene("edge", (create_block("cube", 0.9),), "visible"), Limits(1))
    with pytest.raises(InputError, match=r"edge: no object .* in each of 50 draws"):
        reset_task(exact_task, case.draw(0)[0])


def test_tote_alone_keeps_only_the_target_of_the_same_tote():
    cell = load_cell("tote")
    task, target_names = Task(open_simulator("mujoco", cell), SensorConfig("exact")), []
    for generator in (tote, tote_alone):
        reset_task(task, generator(np.random.default_rng(0), get_held_out_objects(), cell, count=8))
        target_names.append(task.robot.scene.target_name)
    (body,) = task.robot.scene.with_poses(task.robot.poses).bodies
    assert target_names == [body.name] * 2
    assert body.vertices[:, 2].min() == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("target", [None, 0])
def test_a_heap_is_poured_without_a_target_rule_too(exact_task, target):
    reset_task(
        exact_task, replace(heap(np.random.default_rng(0), get_held_out_objects(), count=5), target=target)
    )
    assert exact_task.target == target
    np.testing.assert_allclose(exact_task.robot.poses[:, :3], exact_task.robot.scene.poses[:, :3], atol=0.02)


def test_a_step_names_the_object_that_was_taken_under_a_ceiling(exact_task):
    scene = Scene("", (create_block("cube", 0.5, name="box"),), 0, fixtures=(CEILING,))
    assert np.nanmax(reset_task(exact_task, scene).height) == pytest.approx(0.05, abs=0.001)
    step = exact_task.execute(GRASP)
    assert (step.outcome, step.taken_names, step.hit_names) == ("success", ("box",), ())


def test_a_step_names_the_object_that_blocked_the_approach(exact_task):
    reset_task(exact_task, Scene("", (create_block("cube", 0.5, scale=(3, 3, 1)),), 0))
    step = exact_task.execute(GRASP)
    assert (step.fault, step.taken_names, step.hit_names) == ("blocked", (), ("cube",))


def test_an_action_fails_if_a_link_touches_a_fixture(exact_task):
    beam = Fixture((0.2, -0.3, 0.55), (0.6, 0.3, 0.57))
    reset_task(exact_task, Scene("", (create_block("cube", 0.5),), 0, fixtures=(beam,)))
    step = exact_task.execute(GRASP)
    assert step.fault in ("blocked", "collided")
    assert (step.hit_names, step.hit_fixture) == (("fixture[1]",), True)
    assert (step.outcome, step.grasped, step.taken, exact_task.action_count) == (None, False, (), 1)
