from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from overlap import measure_max_overlap
from scene_builders import CEILING, WALLS, create_bin_floor, create_block, create_cell

from pushgrasp import load_cell
from pushgrasp.core.cell import PAPER
from pushgrasp.envs.settling import apply_poses, find_eligible_targets, settle_pile, settle_scene
from pushgrasp.scenes.arrangements import heap, standing, tote
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Case, Limits, SeedStream, build_suite_cases, get_held_out_objects
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator


def measure_load_displacement(robot, scene):
    robot.load(scene)
    return np.linalg.norm(robot.poses[:, :3] - scene.poses[:, :3], axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "seed_count"), [("mujoco", 5), ("pybullet", 2)])
def test_heaps_stay_in_the_workspace_without_overlap_and_at_rest(backend, seed_count):
    cell = load_cell("table")
    (case,) = build_suite_cases("heap", cell)
    with closing(open_simulator(backend, cell)) as simulator:
        robot = Robot(simulator)
        scenes = [settle_scene(robot, case.draw(seed)[0]) for seed in range(seed_count)]
        displacements = [measure_load_displacement(robot, scene) for scene in scenes]
    assert np.mean([cell.workspace.contains(scene.poses[:, :2]).sum() for scene in scenes]) >= 13
    assert max(map(measure_max_overlap, scenes)) < 0.002
    assert all(scene.fixtures == () and scene.pour is None for scene in scenes)
    assert np.percentile(displacements, 90) < 0.001


@pytest.mark.parametrize(
    "cell", [load_cell("tote"), create_cell(*WALLS, create_bin_floor(0.02), CEILING)], ids=["tote", "floor"]
)
def test_a_settled_tote_has_several_targets_inside_the_bin(cell, exact_task):
    scene = tote(np.random.default_rng(0), get_held_out_objects(), cell, count=16)
    pile = settle_pile(exact_task.robot, scene, cell)
    is_in_bin = find_floor(cell).bin.contains(pile.scene.poses[:, :2])
    assert is_in_bin.sum() >= 14
    assert measure_max_overlap(pile.scene) < 0.002
    assert len(pile.targets) >= 5
    assert is_in_bin[pile.targets].all()
    for index in pile.targets[:2]:
        observation = exact_task.reset(pile.select_target(index), Limits(1), np.random.default_rng(0))
        assert exact_task.target == index
        assert observation.target.any()


def test_each_target_rule_selects_its_objects():
    cover = create_block("cube", 0.5, z=0.06, scale=(2, 2, 0.4))
    hidden, separate, outside = (create_block("cube", x) for x in (0.5, 0.6, 0.9))
    scene = Scene("", (hidden, separate, cover, outside), fixtures=(CEILING,))
    expected = {"visible": [1, 2], "touching": [2], "buried": [0], "isolated": [1, 2]}
    assert {rule: find_eligible_targets(scene, PAPER, rule).tolist() for rule in expected} == expected


def test_an_object_beside_the_bin_is_not_a_target():
    scene = Scene("", (create_block("cube", 0.5, 0.19), create_block("cube", 0.5)))
    assert find_eligible_targets(scene, load_cell("tote")).tolist() == [1]


def test_the_target_index_follows_its_body_when_another_is_deleted():
    scene = Scene("", (create_block("cube", 0.4), create_block("cube", 0.6)), target=1)
    poses = scene.poses
    poses[0] = np.nan
    assert apply_poses(scene, poses).target == 0
    assert apply_poses(replace(scene, target=0), poses).target is None


def test_standing_bottles_stay_upright(exact_task):
    bottles = generate_objects(np.random.default_rng(0), 3, ["bottle"])
    bodies = settle_scene(exact_task.robot, standing(np.random.default_rng(0), bottles, count=3)).bodies
    expected_heights = [body.shape.extent[2] for body in bodies]
    assert [body.vertices[:, 2].max() for body in bodies] == pytest.approx(expected_heights, abs=0.002)
    assert len(bodies) == 3


def test_a_test_heap_is_simulated_only_once(exact_task, monkeypatch):
    case = Case("heap", "small heap", lambda rng: heap(rng, get_held_out_objects(), count=4), Limits(1))
    expected_poses = settle_scene(exact_task.robot, case.draw(0)[0]).poses
    monkeypatch.setattr(exact_task.robot.simulator, "load", None)
    np.testing.assert_array_equal(settle_scene(exact_task.robot, case.draw(0)[0]).poses, expected_poses)
    assert not case.draw(0, SeedStream.TRAINING)[0].is_cacheable
