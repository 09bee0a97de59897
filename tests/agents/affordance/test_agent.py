"""The behavior of the shipped weights outside packed blocks."""

import numpy as np
import pytest
from heightmaps import blocks

import pushgrasp

SCENES = {
    "tall carton": "cube 0.5 0 0.105 0 0 0 scale=1.32x3.2x4.2 mass=0.4 target",
    "wide carton": "cube 0.5 0 0.05 0 0 0 scale=1.44x2.2x2 mass=0.2 target",
    "small cube": "cube 0.5 0 0.01 0 0 0 scale=0.4 target",
}


def run_episodes(count=4, **options):
    with pushgrasp.Runner(pushgrasp.Setup(masks="truth", **options)) as runner:
        return [runner.episode(case, seed).to_json() for case in runner.cases for seed in range(count)]


@pytest.mark.parametrize("name", SCENES)
def test_isolated_object_is_grasped_first(tmp_path, name):
    (tmp_path / "scene.txt").write_text(f"pushgrasp-scene 2\n{SCENES[name]}\n")
    for episode in run_episodes(scenes=tmp_path / "scene.txt"):
        assert episode["success"]
        assert episode["actions"][0]["primitive"] == "grasp"


@pytest.fixture(scope="module")
def loaded_target_episodes(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "scene.txt"
    path.write_text("pushgrasp-scene 2\narch 0.5 0 0.025 0 90 0 target\ncylinder 0.5 0 0.0485 0 0 90\n")
    return run_episodes(8, scenes=path)


def test_target_under_a_load_is_pushed_first_in_most_episodes(loaded_target_episodes):
    assert sum(episode["actions"][0]["primitive"] == "push" for episode in loaded_target_episodes) >= 4


@pytest.mark.xfail(reason="the shipped weights push the target together with its load")
def test_target_under_a_load_is_lifted_in_most_episodes(loaded_target_episodes):
    assert sum(episode["success"] for episode in loaded_target_episodes) >= 5


@pytest.mark.slow
@pytest.mark.parametrize(("cell", "suite"), [("table", "standing"), ("one-camera", "heap")])
def test_household_objects_are_picked_from_clutter(cell, suite):
    assert sum(episode["success"] for episode in run_episodes(5, cell=cell, suite=suite)) >= 3


def test_a_cup_and_a_bowl_are_grasped():
    for side in (0.06, 0.14):
        observation = blocks((0, 0, side, side, 0.06))
        hollow = blocks((0, 0, side - 0.012, side - 0.012, 0.06)).target
        observation.height[hollow] = 0.004
        action = pushgrasp.load_policy(cell="table").act(observation)
        assert action.primitive == "grasp"
        assert action.position[2] < 0.05


def test_a_block_in_the_corner_of_a_bin_is_not_pushed_at_its_walls():
    walls = (0.035, -0.09, 0.01, 0.26, 0.1), (-0.09, 0.035, 0.26, 0.01, 0.1)
    observation = blocks((0, 0, 0.05, 0.05, 0.05), *walls)
    grid = pushgrasp.load_policy().space.grid(observation)
    pushes = grid.get_actions(np.flatnonzero(grid.feasible[0]))
    assert (pushes.end[:, :2] < observation.workspace.centre - 0.02).any(axis=1).all()
