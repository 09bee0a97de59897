"""Episodes as dataset rows."""

import numpy as np
import pytest
import zarr

from pushgrasp import Action, InputError
from pushgrasp.agents.policy import Decision
from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.envs.world import Step
from pushgrasp.evaluation.rollout import StepRecord
from pushgrasp.storage.dataset import DatasetWriter, Episodes
from pushgrasp.training.diffusion.dataset_extras import EpisodeSummary
from pushgrasp.training.diffusion.demonstrations import (
    append_episode,
    read_demonstrations,
    read_vertical_demonstrations,
)

WAIT, GRASP = (Action(primitive, (0.5, 0, 0.01), 0.0) for primitive in ("wait", "grasp"))
TILTED_PUSH = Action("push", (0.5, 0, 0.01), 0.0, end=(0.55, 0, 0.01), approach=(0, 0.6, -0.8))


def append_actions(path, *actions):
    shape = Workspace().shape
    observation = Observation(
        Workspace(), np.zeros(shape), np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    )
    return append_episode(
        path, [StepRecord(observation, Decision(action), 0.0, Step(action=action)) for action in actions]
    )


def test_episodes_are_appended_without_their_waits(tmp_path):
    assert append_actions(tmp_path, WAIT, GRASP)
    assert not append_actions(tmp_path, WAIT)
    assert append_actions(tmp_path, WAIT, GRASP)
    assert [episode.actions[0].primitive for episode in read_demonstrations(tmp_path)] == ["grasp"] * 2


def test_tilted_episodes_are_stored_but_excluded_for_vertical_models(tmp_path, caplog):
    append_actions(tmp_path, TILTED_PUSH, GRASP)
    (episode,) = read_demonstrations(tmp_path)
    np.testing.assert_allclose(episode.actions.pose, [TILTED_PUSH.pose, GRASP.pose], atol=1e-6)
    with pytest.raises(InputError, match=r"1 of 1 episodes have tilted actions.*--max-tilt 0"):
        list(read_vertical_demonstrations([tmp_path]))
    append_actions(tmp_path, GRASP)
    assert [len(episode.actions) for episode in read_vertical_demonstrations([tmp_path])] == [1]
    assert "1 of 2 episodes have tilted actions" in caplog.text


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("action", 0, 7, "the first column of data/action"),
        ("action", 1, 500, "an action lies outside"),
        ("approach", 2, -0.5, "data/approach must hold unit vectors"),
        ("approach", 2, 1, "data/approach must hold unit vectors"),
    ],
)
def test_invalid_action_is_reported_with_its_episode(tmp_path, name, index, value, message):
    append_actions(tmp_path, GRASP)
    zarr.open_array(tmp_path / "data" / name, mode="r+")[0, index] = value
    with pytest.raises(InputError, match=f"episode 0: {message}"):
        list(read_demonstrations(tmp_path))


def test_summary_fault_and_frames_of_a_real_episode_are_stored(tmp_path):
    shape = Workspace().shape
    observation = Observation(
        Workspace(), np.zeros(shape), np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    )
    frame = Frame(
        Camera(np.eye(3), np.eye(4), (1, 2)), np.ones((1, 2, 3), np.uint8), np.array([[0.5, np.nan]])
    )
    steps = [
        StepRecord(observation, Decision(GRASP), 0.0, Step(action=GRASP, fault=fault), frames)
        for fault, frames in (("jammed", [frame]), ("not executed", []))
    ]
    append_episode(tmp_path, steps, summary=EpisodeSummary("the blue mug", "refused"), images="rgbd")
    root = zarr.open_group(tmp_path, mode="r")
    assert root["data/fault"][:].tolist() == [2, 6]
    assert root["data/camera_1_depth"][:].tolist() == [[[500, 0]], [[0, 0]]]
    assert root["episode/target_name"][:].tolist() == ["the blue mug"]
    assert np.isnan(root["episode/final_height"][:]).all()
    assert len(next(read_demonstrations(tmp_path)).actions) == 2


def test_dataset_with_other_arrays_is_refused(tmp_path):
    DatasetWriter(tmp_path / "partial", {}).append(Episodes({"action": np.zeros((3, 2))}, np.array([3])))
    with pytest.raises(InputError, match="lacks data/color"):
        list(read_demonstrations(tmp_path / "partial"))
    append_actions(tmp_path / "extended", GRASP)
    zarr.open_group(tmp_path / "extended", mode="r+")["data/seed"] = np.ones(1)
    with pytest.raises(InputError, match="other arrays"):
        append_actions(tmp_path / "extended", GRASP)
