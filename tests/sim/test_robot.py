"""Grasps, removals, pushes and fixtures on both engines."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from blocks import create_block, create_tilted_grasp

from pushgrasp import Action, Workspace, load_cell
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import PAPER, Fixture
from pushgrasp.core.errors import InputError
from pushgrasp.core.pose import compute_approach, project_to_height
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.contract import CHECKS
from pushgrasp.sim.free_space import CollisionQuery, Obstacle
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

ENGINES = ["mujoco", "pybullet"]
GRASP = Action("grasp", (0.5, 0, 0.002), np.pi / 2)
SMALL_CUBE = (0.025, 0.025, 0.025)
TOTE_WALLS = load_cell("tote").fixtures


@pytest.fixture(scope="module", params=ENGINES)
def robot(request):
    with contextlib.closing(open_simulator(request.param, load_cell("table", max_tilt=45))) as simulator:
        yield Robot(simulator)


def execute_in_scene(robot, action, *bodies, keep=0, fixtures=()):
    robot.load(Scene("test", bodies, fixtures=fixtures))
    return robot.execute(action, keep)


@pytest.mark.parametrize(
    ("shape", "size", "mass"),
    [
        ("cube", (0.05, 0.05, 0.05), 0.001),
        ("cube", (0.05, 0.05, 0.05), 1.0),
        ("cube", (0.02, 0.02, 0.02), 0.001),
        ("cylinder", (0.14, 0.01, 0.01), 0.001),
        ("cylinder", (0.14, 0.015, 0.015), None),
    ],
)
def test_light_and_heavy_objects_are_held_without_penetration_and_trigger_the_guard(robot, shape, size, mass):
    body = create_block(size, shape=shape, mass=mass)
    grasp = execute_in_scene(robot, GRASP, body)
    assert grasp.clean_lift
    assert grasp.motion.opening.min() == pytest.approx(size[1], abs=0.001)
    assert grasp.slip < 0.004
    push = execute_in_scene(robot, Action("push", GRASP.position, 0.0, (0.6, 0, 0.002)), body)
    assert (push.fault, push.obstacle) == ("blocked", Obstacle("object", 0))
    assert push.motion.tip[:, 2].min() > size[2] - 0.003


@pytest.mark.parametrize("action", [GRASP, create_tilted_grasp(0.5, 0, 30, 90)], ids=["vertical", "tilted"])
def test_load_is_carried_sideways_and_held_for_one_second_after_the_lift(robot, action):
    robot.load(Scene("test", (create_block(SMALL_CUBE),)))
    robot.arm.recorded_snapshots = snapshots = []
    execution = robot.execute(action)
    path = np.array([snapshot.poses[0, :3] for snapshot in dict.fromkeys(snapshots)])
    held = path[path[:, 2] > np.nanmax(path[:, 2]) - 0.002]
    assert len(held) >= 30
    assert np.linalg.norm(held[-1, :2] - execution.taken_poses[0, :2]) >= 0.10
    tips = execution.motion.tip
    assert np.abs(tips - project_to_height(action.position, action.approach, tips[:, 2])).max() < 0.002
    assert tips[[0, -1], 2] == pytest.approx(TRAVEL_HEIGHT, abs=0.002)


def test_load_dropped_during_the_carry_is_not_taken(robot, monkeypatch):
    step = robot.simulator.step

    def release_during_carry(joints):
        if abs(robot.arm.tip[0] - 0.45) > 0.09:
            robot.simulator.grip(closed=False)
        step(joints)

    monkeypatch.setattr(robot.simulator, "step", release_during_carry)
    execution = execute_in_scene(robot, replace(GRASP, position=(0.45, 0, 0.01)), create_block(x=0.45))
    assert (execution.clean_lift, execution.taken) == (False, ())
    assert robot.poses[0, 2] < 0.04


def test_plank_that_only_tips_is_not_taken(robot):
    bodies = create_block(), create_block((0.02, 0.22, 0.01), y=0.11, bottom=0.05), create_block(y=0.2)
    execution = execute_in_scene(robot, Action("grasp", (0.5, 0, 0.01), 0.0), *bodies)
    assert (execution.clean_lift, execution.taken) == (True, (0,))
    assert np.isfinite(robot.poses[1:]).all()


def test_supported_object_is_taken_with_its_base_unless_that_is_the_target(robot):
    bodies = create_block((0.05, 0.05, 0.03)), create_block((0.02, 0.02, 0.02), bottom=0.03)
    execution = execute_in_scene(robot, GRASP, *bodies, keep=None)
    assert (execution.clean_lift, execution.taken) == (False, (0, 1))
    execution = execute_in_scene(robot, GRASP, *bodies, keep=0)
    assert (execution.clean_lift, execution.taken) == (False, ())
    np.testing.assert_allclose(robot.poses[:, :3], robot.scene.poses[:, :3], atol=0.005)


@pytest.mark.parametrize("tilt", [0, 30])
def test_removal_takes_any_object_but_the_target(robot, tilt):
    removal, cube = create_tilted_grasp(0.5, 0, tilt, 90, "remove"), create_block(SMALL_CUBE)
    execution = execute_in_scene(robot, removal, create_block(y=0.15), cube)
    assert (execution.clean_lift, execution.taken) == (False, (1,))
    execution = execute_in_scene(robot, removal, cube)
    assert (execution.clean_lift, execution.taken) == (False, ())
    np.testing.assert_allclose(robot.poses[0, :3], cube.pose[:3], atol=0.005)


def test_narrow_opening_fits_where_the_full_one_is_blocked(robot):
    bodies = [create_block((0.03, 0.03, 0.025), y=y) for y in (0, -0.06, 0.06)]
    assert execute_in_scene(robot, GRASP, *bodies).fault == "blocked"
    assert execute_in_scene(robot, replace(GRASP, opening=0.045), *bodies).clean_lift


@pytest.mark.parametrize("height", [0.2, 0.249, 0.3])
@pytest.mark.parametrize("action", [GRASP, Action("push", (0.5, 0, 0.01), 0.0, (0.6, 0, 0.01))])
def test_tall_object_blocks_the_descent(robot, action, height):
    execution = execute_in_scene(robot, action, create_block(y=0.2), create_block((0.05, 0.05, height)))
    assert (execution.fault, execution.obstacle) == ("blocked", Obstacle("object", 1))
    assert np.isfinite(execution.motion.tip).all()


def test_load_is_lifted_over_a_wall_above_the_travel_height(robot):
    wall, grasp = Fixture((0.49, -0.1, 0), (0.5, 0.1, 0.29)), replace(GRASP, position=(0.42, 0, 0.01))
    execution = execute_in_scene(robot, grasp, create_block(x=0.42), fixtures=(wall,))
    assert execution.clean_lift
    assert execution.taken_poses[0, 2] > 0.315
    assert not execution.hit_fixture


@pytest.mark.parametrize(
    ("x", "y", "azimuth", "wall_index"),
    [(0.5, -0.135, -90, 0), (0.5, 0.135, 90, 1), (0.4, 0, 180, 2), (0.6, 0, 0, 3)],
)
def test_only_a_tilted_grasp_lifts_a_small_cube_beside_the_tote_wall(robot, x, y, azimuth, wall_index):
    cube = create_block(SMALL_CUBE, x, y)
    vertical = execute_in_scene(robot, create_tilted_grasp(x, y, 0, azimuth), cube, fixtures=TOTE_WALLS)
    assert (vertical.fault, vertical.obstacle) == ("blocked", Obstacle("fixture", wall_index))
    tilted = robot.execute(create_tilted_grasp(x, y, 30, azimuth))
    assert (tilted.clean_lift, tilted.fault, tilted.hit_fixture) == (True, None, False)


@pytest.mark.parametrize("azimuth", [0, 90, 225, 270])
def test_tilted_push_is_unchanged_by_skipping_free_space(robot, monkeypatch, azimuth):
    approach = tuple(compute_approach(30, np.radians(azimuth)))
    push, final_y = Action("push", (0.5, -0.085, 0.012), 0.0, (0.5, 0.01, 0.012), approach=approach), []
    for _ in range(2):
        execution = execute_in_scene(robot, push, create_block((0.1, 0.05, 0.02)))
        assert execution.fault is None
        final_y.append(robot.poses[0, 1])
        monkeypatch.setattr(CollisionQuery, "compute_free_height", lambda _, opening, max_height: max_height)
        monkeypatch.setattr(CollisionQuery, "compute_free_stroke", lambda *_: 0.0)
    assert 0.035 < final_y[0] < 0.065
    np.testing.assert_allclose(*final_y, atol=0.003)


def test_tilted_finger_that_reaches_the_table_first_triggers_the_guard(robot):
    execution = execute_in_scene(robot, replace(create_tilted_grasp(0.5, 0, 30, 90), yaw=np.pi / 2))
    assert (execution.fault, execution.obstacle) == ("blocked", Obstacle("table"))


def test_jammed_push_reports_the_object_in_contact(robot):
    push = Action("push", (0.5, 0.06, 0.01), 0.0, (0.5, 0.11, 0.01))
    wall = Fixture((0.4, 0.15, 0), (0.6, 0.16, 0.06))
    execution = execute_in_scene(robot, push, create_block(y=-0.1), create_block(y=0.12), fixtures=(wall,))
    assert (execution.fault, execution.obstacle) == ("jammed", Obstacle("object", 1))


def test_unreachable_tilted_action_fails_without_motion(robot):
    execution = execute_in_scene(robot, create_tilted_grasp(0.4, 0, 45, 180), create_block(SMALL_CUBE, x=0.4))
    assert (execution.fault, execution.taken) == ("unreachable", ())
    assert np.ptp(execution.motion.tip, axis=0).max() == 0


def test_forearm_on_a_fixture_fails_the_action(robot):
    beam = Fixture((0.33, -0.3, 0.33), (0.36, 0.3, 0.35))
    execution = execute_in_scene(robot, GRASP, create_block(), fixtures=(beam,))
    assert (execution.fault, execution.obstacle) == ("collided", Obstacle("fixture", 0))
    assert (execution.hit_fixture, execution.taken) == (True, ())
    assert 0.01 < execution.motion.tip[:, 2].min() < 0.15


def test_gripper_body_that_grazes_a_fixture_fails_the_grasp(robot):
    gap = robot.simulator.gripper.body_width / 2 + 0.0002
    wall = Fixture((0.5 + gap, -0.1, 0), (0.56, 0.1, 0.15))
    execution = execute_in_scene(robot, GRASP, create_block(), fixtures=(wall,))
    assert (execution.fault, execution.clean_lift, execution.taken) == ("collided", False, ())
    np.testing.assert_allclose(robot.poses[0, :3], (0.5, 0, 0.025), atol=0.005)


@pytest.mark.parametrize("tilt", [0, 30])
def test_quick_test_agrees_with_the_protocol_in_fewer_steps(robot, tilt):
    for friction, is_lifted in ((1.0, True), (0.001, False)):
        durations = []
        for quick in (True, False):
            tested, cube = Robot(robot.simulator, quick), create_block(SMALL_CUBE, friction=friction)
            assert (
                execute_in_scene(tested, create_tilted_grasp(0.5, 0, tilt, 90), cube).clean_lift == is_lifted
            )
            durations.append(tested.arm.simulated_time)
        assert durations[0] <= durations[1] - 0.9 * is_lifted


def test_action_that_the_cell_does_not_permit_is_refused():
    robot = Robot(open_simulator("mujoco", PAPER))
    with pytest.raises(InputError, match="max_tilt = 0"):
        execute_in_scene(robot, create_tilted_grasp(0.5, 0, 10, 0))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_ur5e_works_behind_its_base_and_in_a_bin(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cell = replace(load_cell("bin"), arm="ur5e", workspace=Workspace((-0.7, -0.3), (-0.2, 0.2)))
    with contextlib.closing(open_simulator(engine, cell)) as simulator:
        robot, push = Robot(simulator), Action("push", (-0.5, -0.05, 0.01), np.pi / 2, (-0.5, 0.05, 0.01))
        execute_in_scene(robot, push, create_block(x=-0.5))
        np.testing.assert_allclose(robot.poses[0, :2], (-0.5, 0.085), atol=0.006)
        assert robot.execute(Action("grasp", (-0.5, 0.085, 0.01), 0.0)).clean_lift
        for check in CHECKS:
            check(simulator)
    assert not list(tmp_path.iterdir())
