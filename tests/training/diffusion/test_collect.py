"""`pushgrasp collect`."""

import json
import shutil

import numpy as np
import pytest
import trimesh
import zarr

from pushgrasp import InputError, Settings, load_cell
from pushgrasp.agents.registry import read_checkpoint_cell
from pushgrasp.core.camera import Camera
from pushgrasp.core.colors import TARGET_COLORS
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.sim.mujoco.freezing import FreezingSimulator
from pushgrasp.sim.robot import Robot
from pushgrasp.storage.dataset import DatasetWriter
from pushgrasp.training.diffusion.collect import _run_episodes, collect_dataset
from pushgrasp.training.diffusion.collection_config import CollectionConfig
from pushgrasp.training.diffusion.collection_scenes import CollectionScenes
from pushgrasp.training.diffusion.demonstrations import read_demonstrations
from pushgrasp.training.diffusion.trainer import DiffusionTrainer

pytestmark = pytest.mark.slow

AGENT_SOURCE = """
from pushgrasp import Action, NoActionError, Policy
from pushgrasp.agents.policy import Decision

class Remover(Policy):
    def reset(self, seed=0):
        self.actions = [Action("remove", (0.5, 0.0, 0.2), 0.0, opening=0.05, approach=(0.28, 0, -0.96))]

    def decide(self, observation):
        if not self.actions:
            raise NoActionError("done")
        return Decision(self.actions.pop())
"""


def test_resumed_collection_continues_with_new_scenes(dataset):
    root = zarr.open_group(dataset, mode="r")
    ends = root["meta/episode_ends"][:]
    assert root["data/seed"][:][ends - 1].tolist() == list(range(10))
    assert root["data/height"].shape == (ends[-1], 224, 224)
    success_ends = set(np.flatnonzero(root["data/success"][:]) + 1)
    assert success_ends
    assert success_ends <= set(ends)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": CollectionConfig(agent="scripted")}, "not empty"),
        ({"config": CollectionConfig(agent="random"), "resume": True}, "--agent cannot change"),
        ({"config": CollectionConfig(seed=0), "resume": True}, "--seed cannot change"),
        ({"config": CollectionConfig(), "episode_count": 10**9}, r"episodes must be in \[1, 10,000,000\]"),
    ],
)
def test_invalid_collection_is_refused(dataset, options, message):
    with pytest.raises(InputError, match=message):
        collect_dataset(dataset, worker_count=1, **options)


def test_version_1_dataset_is_read_and_resumed(dataset, tmp_path):
    path = shutil.copytree(dataset, tmp_path / "version-1")
    for name in ("opening", "approach", "fault", "taken_count", "target_position", "../episode"):
        shutil.rmtree(path / "data" / name)
    zarr.open_group(path, mode="r+").attrs["pushgrasp_version"] = 1
    source = {"agent": "scripted", "scenes": "packed", "gripper": "rg2", "seed": 4}
    (path / "settings.json").write_text(json.dumps({"version": 1, "settings": {"source": source}}))
    action = next(read_demonstrations(path)).actions[-1]
    assert (action.opening or None, action.approach) == (None, (0, 0, -1))
    assert collect_dataset(path, CollectionConfig(), 11, worker_count=1, resume=True) == 11
    assert len(list(read_demonstrations(path))) == 11
    root = zarr.open_group(path, mode="r")
    assert root.attrs["pushgrasp_version"] == 3
    assert (root["data/approach"][:] == (0, 0, -1)).all()
    assert (root["data/fault"][0], root["data/fault"][-1]) == (-1, 0)
    assert [bool(name) for name in root["episode/target_name"][:]] == [False] * 10 + [True]
    assert np.isnan(root["episode/final_height"][:]).all(axis=(1, 2)).tolist() == [True] * 10 + [False]
    assert root["data/taken_count"][0] == -1 < root["data/taken_count"][-1]


def test_tote_scenes_share_one_pile_whatever_the_order_of_the_seeds():
    cell, config = load_cell("tote"), CollectionConfig(scenes="tote")
    robot = Robot(FreezingSimulator(cell))

    def draw_scenes(*seeds):
        scenes = CollectionScenes(config, cell)
        return [scenes.create_case(seed, robot).draw(seed, SeedStream.TRAINING)[0] for seed in seeds]

    cornered, first, second = draw_scenes(0, 1, 2)
    assert len(cornered.bodies) <= 3 < 10 < len(first.bodies)
    assert first.bodies is second.bodies
    assert first.target != second.target
    (repeated,) = draw_scenes(2)
    assert repeated.target == second.target
    np.testing.assert_array_equal(repeated.poses, second.poses)


def test_tote_scenes_are_recorded_only_in_a_cell_with_a_bin(tmp_path):
    config = CollectionConfig(agent="scripted", scenes="tote")
    with pytest.raises(InputError, match="needs a cell with a bin"):
        collect_dataset(tmp_path / "out", config, 1, worker_count=1)
    assert not (tmp_path / "out").exists()


def test_custom_agent_is_recorded_with_its_cell_opening_and_approach(tmp_path, monkeypatch):
    (tmp_path / "objects").mkdir()
    trimesh.creation.box((40, 30, 30)).export(tmp_path / "objects" / "eraser.stl")
    (tmp_path / "remover.py").write_text(AGENT_SOURCE)
    monkeypatch.chdir(tmp_path)
    config = CollectionConfig(
        agent="remover:Remover", cell="bin", max_tilt=30, objects="objects", object_unit="mm"
    )
    assert collect_dataset(tmp_path / "out", config, 1, worker_count=1) == 1
    (episode,) = read_demonstrations(tmp_path / "out")
    action = episode.actions[0]
    assert (action.primitive, action.opening) == ("remove", pytest.approx(0.05))
    assert action.approach == pytest.approx((0.28, 0, -0.96))
    assert np.nanmax(episode.observations[0].height) == pytest.approx(0.12, abs=0.002)
    trainer = DiffusionTrainer(Settings(agent="diffusion", data=("out",)), tmp_path)
    trainer._optimizer.update_count = 1
    trainer.export_weights({})
    assert read_checkpoint_cell(tmp_path) == load_cell("bin")
    with pytest.raises(InputError, match="--cell cannot change"):
        collect_dataset(tmp_path / "out", CollectionConfig(cell="table"), worker_count=1, resume=True)


def test_outcomes_target_names_and_final_observations_are_stored(dataset):
    root = zarr.open_group(dataset, mode="r")
    last_rows, is_success = root["meta/episode_ends"][:] - 1, root["episode/outcome"][:] == "success"
    assert (root["data/success"][:][last_rows] == is_success).all()
    assert set(root["episode/target_name"][:]) <= set(TARGET_COLORS)
    rows = last_rows[is_success]
    assert (root["data/taken_count"][:][rows] == 1).all()
    assert (root["data/fault"][:][rows] == 0).all()
    assert (np.diff(root["data/target_position"][:][rows, :, 2]) > 0.1).all()
    assert not root["episode/final_target"][:][is_success].any()
    volumes = [
        np.nansum(heights, axis=(1, 2), dtype=float)
        for heights in (root["data/height"][:][rows], root["episode/final_height"][:][is_success])
    ]
    assert (volumes[1] < volumes[0]).all()


def test_camera_images_show_the_scene_of_each_step(dataset, tmp_path):
    config = CollectionConfig(agent="scripted", seed=4, images="rgbd")
    DatasetWriter(tmp_path / "out", {}).append(_run_episodes(config, range(2)))
    root = zarr.open_group(tmp_path / "out", mode="r")
    actions = root["data/action"][:]
    assert (actions == zarr.open_group(dataset, mode="r")["data/action"][: len(actions)]).all()
    assert root["data/camera_2_color"].shape == (len(actions), 480, 640, 3)
    camera = Camera(root["data/camera_1_intrinsics"][-1], root["data/camera_1_pose"][-1])
    column, row, center_depth = camera.project(root["data/target_position"][-1, 0])
    before, after = (
        root[name][-1, round(row), round(column)] / 1000
        for name in ("data/camera_1_depth", "episode/final_camera_1_depth")
    )
    assert center_depth - 0.06 < before < center_depth < after
