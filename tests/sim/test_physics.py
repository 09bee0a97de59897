"""Physical plausibility: no success may come from penetration, attachment or solver instability."""

import contextlib

import numpy as np
import pytest

from pushgrasp import Action, Workspace, load_policy
from pushgrasp.core.camera import create_standard_cameras
from pushgrasp.core.cell import Cell
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.evaluation.rollout import run_episode
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.scenes.generators import ShapeDistribution, packed
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.scenes.suites import Limits, build_file_cases, build_suite_cases
from pushgrasp.sim.free_space import CollisionQuery
from pushgrasp.sim.pybullet.simulator import BulletSimulator
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

GRASP = Action("grasp", (0.5, 0, 0.01), 0.0)
WAKE_OFFSET = (1e-9, 0, 0, 0, 0, 0, 0)
"""An offset to the poses that wakes every sleeping object."""


@pytest.fixture(scope="module", params=["mujoco", "pybullet"])
def exact_task(request):
    with contextlib.closing(open_simulator(request.param, Cell())) as simulator:
        yield Task(simulator, SensorConfig("exact"))


def create_cube(x=0.5, y=0.0, z=0.025, **options):
    return Body(BLOCKS["cube"], np.array([x, y, z, 0, 0, 0, 1]), **options)


def reset_task(task, *bodies, target=0):
    return task.reset(Scene("test", bodies, target), Limits(5), np.random.default_rng(0))


def test_isolated_cube_is_lifted_by_friction(exact_task):
    reset_task(exact_task, create_cube())
    step = exact_task.execute(GRASP)
    assert (step.outcome, step.grasped) == ("success", True)
    assert step.target_after[2] - step.target_before[2] >= 0.10


@pytest.mark.parametrize("options", [{"friction": 0.001}, {"mass": 10.0}])
def test_slippery_or_heavy_cube_is_not_lifted(exact_task, options):
    reset_task(exact_task, create_cube(**options))
    assert not exact_task.execute(GRASP).grasped


def test_half_cylinder_nested_in_an_arch_does_not_penetrate_it(exact_task):
    robot, scene = exact_task.robot, build_suite_cases("tight")[5].source
    robot.load(Scene("nested", scene.bodies[:2]))
    robot.simulator.set_poses(robot.poses + WAKE_OFFSET)
    robot.arm.hold(0.02)
    assert robot.simulator.get_max_penetration() < 0.0001


def test_empty_grasp_is_not_a_success(exact_task):
    reset_task(exact_task, create_cube(y=0.1))
    step = exact_task.execute(GRASP)
    assert (step.outcome, step.grasped, step.taken) == (None, False, ())


def test_guard_stops_a_lengthwise_grasp_of_a_long_block(exact_task):
    reset_task(exact_task, create_cube(scale=(2, 1, 1)))
    step = exact_task.execute(GRASP)
    assert (step.fault, step.grasped) == ("blocked", False)
    assert step.motion.tip[:, 2].min() > 0.047
    assert np.linalg.norm(step.target_after - step.target_before) < 0.001


def test_grasp_of_another_object_deletes_it_and_fails(exact_task):
    reset_task(exact_task, create_cube(y=0.1), create_cube())
    step = exact_task.execute(GRASP)
    assert (step.outcome, step.grasped, step.taken) == (None, False, (1,))
    assert exact_task.observe().height[112, 112] == 0


def test_lifting_the_target_with_another_object_is_not_a_success(exact_task):
    reset_task(exact_task, create_cube(0.4874, scale=(0.5, 1, 1)), create_cube(0.5126, scale=(0.5, 1, 1)))
    step = exact_task.execute(GRASP)
    assert (step.outcome, step.grasped, step.taken) == (None, False, (1,))
    assert exact_task.robot.poses[0, 2] < 0.03


def test_push_is_straight_and_pushing_the_target_out_fails(exact_task):
    reset_task(exact_task, create_cube(y=0.18))
    step = exact_task.execute(Action("push", (0.5, 0.12, 0.005), np.pi / 2, (0.5, 0.22, 0.005)))
    assert step.outcome == "pushed out"
    assert step.target_after[1] == pytest.approx(0.255, abs=0.004)
    assert np.abs(step.motion.tip[:, 0] - 0.5).max() < 0.001


def test_stack_collapses_when_its_support_is_pushed_away(exact_task):
    reset_task(exact_task, create_cube(), create_cube(0.55, z=0.0625, scale=(3, 1, 0.5)), create_cube(0.6))
    exact_task.execute(Action("push", (0.5, -0.05, 0.005), np.pi / 2, (0.5, 0.05, 0.005)))
    assert np.linalg.norm(exact_task.robot.poses[1, :3] - (0.55, 0, 0.0625)) > 0.01


@pytest.mark.slow
def test_blind_grasps_fail_on_tight_scenes(exact_task):
    policy = load_policy(agent="blind-grasp")
    episodes = [
        run_episode(exact_task, policy, case, seed)
        for case in build_suite_cases("tight")
        for seed in range(3)
    ]
    assert all(len(episode.step_records) == 5 or episode.outcome == "success" for episode in episodes)
    assert np.mean([episode.outcome == "success" for episode in episodes]) <= 0.05


def measure_drift(robot, scene):
    robot.load(scene)
    robot.simulator.set_poses(robot.poses + WAKE_OFFSET)
    robot.arm.hold(0.5)
    return np.linalg.norm(robot.simulator.poses()[:, :3] - scene.poses[:, :3], axis=1).max()


@pytest.mark.slow
def test_published_scenes_are_stable(public_data, exact_task):
    gti_paths, vpg_paths = (
        sorted(public_data.glob(pattern)) for pattern in ("gti/*-*.txt", "vpg/test-*.txt")
    )
    assert (len(gti_paths), len(vpg_paths)) == (12, 11)
    for case in [*build_file_cases(gti_paths), *build_file_cases(vpg_paths, clear=True)]:
        tolerance = 0.001 if "coordination" in case.name else 0.006
        assert measure_drift(exact_task.robot, case.source) < tolerance, case.name


@pytest.mark.slow
def test_built_in_scenes_are_stable_and_occluded_targets_are_hidden(exact_task):
    for case in [*build_suite_cases("loose"), *build_suite_cases("tight"), *build_suite_cases("occluded")]:
        scene, rng = case.draw(0)
        assert measure_drift(exact_task.robot, scene) < 0.002, case.name
        assert exact_task.reset(scene, case.limits, rng).target.any() == (case.suite != "occluded")
    drifts = [
        measure_drift(exact_task.robot, packed(np.random.default_rng(seed), ShapeDistribution(varied=True)))
        for seed in range(10)
    ]
    assert np.median(drifts) < 0.001


def test_episode_depends_on_its_seed_and_not_on_recording_or_history(exact_task):
    policy, (case,) = load_policy(agent="scripted"), build_suite_cases("packed")
    first, other, repeated = (
        run_episode(exact_task, policy, case, seed, record_snapshots=is_recorded)
        for seed, is_recorded in ((1, False), (2, False), (1, True))
    )
    assert first.to_json() == repeated.to_json() != other.to_json()
    assert len(repeated.snapshots) > 30


def test_skipping_free_space_changes_no_outcome(exact_task, monkeypatch):
    push = Action("push", (0.43, 0.005, 0.005), 0.0, (0.53, 0.005, 0.005))
    final_poses = []
    for _ in range(2):
        reset_task(exact_task, create_cube(), create_cube(0.551))
        exact_task.execute(push)
        final_poses.append(exact_task.robot.poses)
        monkeypatch.setattr(CollisionQuery, "compute_free_height", lambda *_: 0.25)
        monkeypatch.setattr(CollisionQuery, "compute_free_stroke", lambda *_: 0.0)
    np.testing.assert_allclose(final_poses[0][:, :3], final_poses[1][:, :3], atol=0.003)


def test_solver_failure_is_reported_as_exploded(exact_task):
    reset_task(exact_task, create_cube(), create_cube(0.4, 0.15))
    simulator = exact_task.robot.simulator
    simulator.set_poses(exact_task.robot.poses + WAKE_OFFSET)
    if isinstance(simulator, BulletSimulator):
        simulator.client.resetBaseVelocity(simulator.bodies[1], (0, 0, 30))
    else:
        simulator.data.qvel[-4] = 30
    assert exact_task.execute(GRASP).outcome == "exploded"


def test_exact_heightmaps_agree_with_the_cameras(exact_task):
    scene, rng = build_suite_cases("tight")[6].draw(0)
    exact = exact_task.reset(scene, Limits(5), rng)
    observed = Task(exact_task.robot.simulator, SensorConfig("truth")).reset(scene, Limits(5), rng)
    assert np.isnan(observed.height).mean() < 0.01
    assert (np.abs(observed.height - exact.height) > 0.002).sum() < 0.06 * (exact.height > 0).sum()
    assert (observed.target & exact.target).sum() > 0.9 * (observed.target | exact.target).sum()


@pytest.mark.parametrize("camera", create_standard_cameras(Workspace()))
def test_rasterizer_agrees_with_pybullet_renderer_and_the_parked_arm_is_out_of_view(camera):
    simulator = BulletSimulator(Cell(), visible=True)
    rng = np.random.default_rng(3)
    Robot(simulator).load(assign_colors(packed(rng), rng))
    frame, (near, far), focal = simulator.capture(camera), (0.3, 3.0), camera.intrinsics[0, 0]
    view_matrix = np.diag([1, -1, -1, 1]) @ np.linalg.inv(camera.world_from_camera)
    # TinyRenderer's principal point is (W/2, H/2 - 1); the third column moves it to the camera's.
    projection = [
        (focal / 320, 0, 0.5 / 320, 0),
        (0, focal / 240, 0.5 / 240, 0),
        (0, 0, (near + far) / (near - far), 2 * near * far / (near - far)),
        (0, 0, -1, 0),
    ]
    *_, buffer, bodies = simulator.client.getCameraImage(
        640, 480, view_matrix.T.ravel(), np.transpose(projection).ravel()
    )
    depth = far * near / (far - (far - near) * np.reshape(buffer, (480, 640)))
    is_same_body = np.reshape(bodies, (480, 640)) == np.array([*simulator.bodies, 0])[frame.objects]
    corners = camera.project([(x, y, 0) for x in Workspace().x for y in Workspace().y])
    (left, top), (right, bottom) = (
        corners[:, :2].min(axis=0).clip(0).astype(int),
        corners[:, :2].max(axis=0).astype(int),
    )
    window = np.s_[top:bottom, left:right]
    simulator.close()
    assert is_same_body[window].mean() > 0.999
    assert (np.abs(depth - frame.depth) < 0.0005)[window].mean() > 0.998
    assert (frame.objects >= 0).sum() > 5000
