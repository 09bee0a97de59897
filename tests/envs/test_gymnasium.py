import multiprocessing
import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import pushgrasp
from pushgrasp.envs.registration import ENVIRONMENTS
from pushgrasp.scenes.suites import get_held_out_objects

PIXELS, CONTINUOUS, CHOOSING = ENVIRONMENTS


@pytest.fixture
def scene_file(tmp_path):
    (path := tmp_path / "cylinder.txt").write_text("pushgrasp-scene 1\ncylinder 0.5 0 0.025 0 0 0 target\n")
    return path


def encode_grasp(env, xy):
    return np.array([1, *((xy - env.unwrapped.grid.centre) / 0.224), 0], np.float32)


@pytest.mark.parametrize("first_module", ["pushgrasp", "gymnasium"])
def test_environments_are_registered_in_either_import_order(first_module):
    code = (
        f"import sys, {first_module}, pushgrasp, gymnasium; gymnasium.spec({PIXELS!r}); "
        "assert not {'torch', 'scipy', 'numba'} & set(sys.modules); "
        "assert not any('pushgrasp' in type(finder).__module__ for finder in sys.meta_path)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_the_gymnasium_and_sb3_checkers_pass(name):
    from stable_baselines3.common import env_checker

    with gymnasium.make(name, render_mode="rgb_array") as env:
        check_env(env.unwrapped)
        env_checker.check_env(env.unwrapped, skip_render_check=False)
        env.reset(seed=0)
        assert env.render().shape == (480, 640, 3)


@pytest.mark.slow
def test_a_subprocess_gives_the_same_results():
    from stable_baselines3.common.vec_env import SubprocVecEnv

    multiprocessing.set_forkserver_preload(["stable_baselines3"])
    for name in ENVIRONMENTS:
        vector_env = SubprocVecEnv([lambda name=name: gymnasium.make(f"pushgrasp:{name}")], "forkserver")
        with gymnasium.make(name) as env:
            vector_env.seed(3)
            assert vector_env.reset()[0] == pytest.approx(env.reset(seed=3)[0], abs=1e-3)
            action = env.action_space.sample()
            assert vector_env.step(np.array([action]))[3][0]["position"] == pytest.approx(
                env.step(action)[4]["position"]
            )
        vector_env.close()


@pytest.mark.slow
def test_a_valid_action_executes_at_its_pixel_and_is_not_blocked():
    with gymnasium.make(PIXELS) as env:
        env.action_space.seed(0)
        for seed in range(12):
            _, info = env.reset(seed=seed)
            assert np.array_equal(info["action_mask"], env.unwrapped.action_masks())
            action = env.action_space.sample(info["action_mask"])
            primitive, rotation, *pixel = np.unravel_index(action, env.unwrapped.action_shape)
            info = env.step(action)[4]
            assert (info["primitive"], info["yaw"]) == (("push", "grasp")[primitive], rotation * np.pi / 8)
            assert np.linalg.norm(info["position"][:2] - env.unwrapped.grid.to_world(pixel)) < 0.003
            assert info["fault"] != "blocked"


def test_a_grasp_at_the_observed_target_succeeds(scene_file):
    with gymnasium.make(PIXELS, scenes=[scene_file]) as env:
        observation, info = env.reset(seed=0)
        pixel = np.argwhere(observation[..., 4] > 127).mean(axis=0).round().astype(int)
        action = np.ravel_multi_index((1, 3, *pixel), env.unwrapped.action_shape)
        assert info["action_mask"][action]
        _, *result, info = env.step(action)
        assert (result, info["is_success"]) == ([1, True, False], True)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(action)


def test_termination_differs_from_truncation(scene_file):
    with gymnasium.make(CONTINUOUS, scenes=[scene_file], max_actions=2) as env:
        missed_grasp = np.array([1, 0.9, 0.9, 0], np.float32)
        env.reset(seed=0)
        assert env.step(missed_grasp)[1:4] == (0, False, False)
        assert env.step(missed_grasp)[1:4] == (0, False, True)
        env.reset(seed=0)
        env.step(missed_grasp)
        assert env.step(encode_grasp(env, env.unwrapped.view.target_centre))[1:4] == (1, True, False)

    with gymnasium.make(CONTINUOUS, scenes=[scene_file]) as env:
        env.reset(seed=0)
        is_done = False
        while not is_done:
            push = encode_grasp(env, env.unwrapped.view.target_centre - (0.045, 0)) * (-1, 1, 1, 1)
            _, reward, terminated, truncated, info = env.step(push)
            is_done = terminated or truncated
        assert (reward, terminated, truncated, info["outcome"]) == (0, True, False, "pushed out")


@pytest.mark.parametrize("primitive", [-1, 1])
def test_an_action_over_a_post_as_tall_as_the_travel_height_is_finite(tmp_path, primitive):
    (post := tmp_path / "post.txt").write_text(
        "pushgrasp-scene 1\ncube 0.5 0 0.1245 0 0 0 scale=1x1x4.98 target\n"
    )
    with gymnasium.make(CONTINUOUS, scenes=[post]) as env:
        env.reset(seed=0)
        initial = env.unwrapped.view
        assert np.nanmax(initial.height) == pytest.approx(0.249, abs=5e-4)
        observation, *_, info = env.step(encode_grasp(env, initial.target_centre) * (primitive, 1, 1, 1))
        assert env.observation_space.contains(observation)
        assert 0 <= info["position"][2] <= 0.25
        assert np.isfinite(info["position"]).all()


def test_a_cell_sets_the_shapes_and_training_objects_are_not_the_test_objects():
    cell = replace(pushgrasp.load_cell("bin"), workspace=pushgrasp.Workspace(x=(0.3, 0.7), y=(-0.16, 0.16)))
    with gymnasium.make(PIXELS, cell=cell, suite="lone", backend="mujoco") as env:
        observation, info = env.reset(seed=0)
        assert (observation.shape, env.unwrapped.action_shape) == ((80, 100, 5), (3, 16, 80, 100))
        assert observation[..., 3].max() >= 119
        (body,) = env.unwrapped.task.robot.scene.bodies
        assert not any(np.allclose(body.shape.extent, other.shape.extent) for other in get_held_out_objects())
        env.step(env.action_space.sample(info["action_mask"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suite", "cell", "expected_count"),
    [(PIXELS, "tote", None, 30), (CONTINUOUS, "tote-alone", None, 1), (CHOOSING, "tote-alone", "bin", 1)],
)
def test_the_tote_suites_use_the_tote_cell_by_default(name, suite, cell, expected_count):
    with gymnasium.make(name, suite=suite, cell=cell) as env:
        _, info = env.reset(seed=0)
        assert env.unwrapped.cell.name == (cell or "tote")
        assert len(env.unwrapped.task.robot.scene.bodies) == expected_count
        env.action_space.seed(0)
        observation, *_ = env.step(env.action_space.sample(info.get("action_mask")))
        assert env.observation_space.contains(observation)


def test_clearing_rewards_any_object_and_masks_around_all():
    with gymnasium.make(PIXELS, suite="loose", task="clear") as env:
        observation, info = env.reset(seed=0)
        assert not observation[..., 4].any()
        grasps = info["action_mask"].reshape(env.unwrapped.action_shape)[1]
        assert np.ptp(np.argwhere(grasps.any(axis=0)), axis=0).max() > 30
        pixel = np.unravel_index((grasps.sum(axis=0) * (observation[..., 3] > 20)).argmax(), grasps.shape[1:])
        action = np.ravel_multi_index((1, grasps[:, *pixel].argmax(), *pixel), env.unwrapped.action_shape)
        assert env.step(action)[1:4] == (1, False, False)


@pytest.mark.slow
def test_selecting_the_primitive_of_dqac_reproduces_its_action():
    policy = pushgrasp.load_policy()
    with gymnasium.make(CHOOSING) as env:
        env.reset(seed=1)
        is_done = False
        while not is_done:
            action = policy.act(env.unwrapped.view)
            *_, terminated, truncated, info = env.step(int(action.primitive == "grasp"))
            assert tuple(info["position"]) == action.position
            is_done = terminated or truncated


@pytest.mark.parametrize(
    ("name", "action"), [(PIXELS, -1), (PIXELS, 0.5), (PIXELS, [0, 1]), (CONTINUOUS, [0, np.nan, 0, 0])]
)
def test_an_invalid_action_is_rejected(name, action, scene_file):
    with gymnasium.make(name, scenes=[scene_file], disable_env_checker=True) as env:
        env.reset(seed=0)
        with pytest.raises(pushgrasp.InputError, match="action"):
            env.step(action)
