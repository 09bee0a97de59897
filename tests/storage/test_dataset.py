"""The Zarr episode layout."""

import shutil

import numpy as np
import pytest
import zarr

from pushgrasp.core.errors import InputError
from pushgrasp.storage.dataset import DatasetReader, DatasetWriter, Episodes

SHAPES = {"action": (2,), "done": ()}
ACTIONS = np.arange(10, dtype=np.float32).reshape(5, 2)


@pytest.fixture
def dataset(tmp_path):
    path = tmp_path / "episodes.zarr"
    DatasetWriter(path, {"note": 1}).append(
        Episodes({"action": ACTIONS[:2], "done": np.zeros(2, bool)}, np.array([2]))
    )
    DatasetWriter(path, {}).append(
        Episodes({"action": ACTIONS[2:], "done": np.zeros(3, bool)}, np.array([1, 3]))
    )
    return path


def test_appended_episodes_read_back(dataset):
    reader = DatasetReader(dataset, SHAPES)
    assert reader.attributes["note"] == 1
    np.testing.assert_array_equal(reader.read().arrays["action"], ACTIONS)
    np.testing.assert_array_equal(zarr.open(dataset)["meta/episode_ends"][:], [2, 3, 5])
    last_episodes = reader.read(1, 9)
    np.testing.assert_array_equal(last_episodes.arrays["action"], ACTIONS[2:])
    assert last_episodes.ends.tolist() == [1, 3]


def test_windows_stay_within_their_episode():
    windows = Episodes({}, np.array([2, 5])).get_window_indices([-1, 0, 2])
    assert windows.tolist() == [[0, 0, 1], [0, 1, 1], [2, 2, 4], [2, 3, 4], [3, 4, 4]]


def test_interrupted_append_is_ignored_and_then_overwritten(dataset):
    root = zarr.open_group(dataset, mode="r+")
    root["data/action"].append(np.full((4, 2), 99, np.float32))
    root["meta/episode_ends"].resize((4,))
    np.testing.assert_array_equal(DatasetReader(dataset, SHAPES).read().arrays["action"], ACTIONS)
    DatasetWriter(dataset, {}).append(
        Episodes({"action": ACTIONS[:1], "done": np.ones(1, bool)}, np.array([1]))
    )
    assert DatasetReader(dataset, SHAPES).ends.tolist() == [2, 3, 5, 6]
    np.testing.assert_array_equal(root["data/action"][:], [*ACTIONS, ACTIONS[0]])


def test_zipped_and_version_3_datasets_are_read(dataset, tmp_path):
    zipped = tmp_path / shutil.make_archive(tmp_path / "zipped", "zip", dataset)
    root = zarr.open_group(tmp_path / "v3", mode="w", zarr_format=3)
    root["data/action"], root["data/done"] = ACTIONS, np.zeros(5, bool)
    root["meta/episode_ends"] = np.array([5], np.uint16)
    for path in (zipped, tmp_path / "v3"):
        np.testing.assert_array_equal(DatasetReader(path, SHAPES).read().arrays["action"], ACTIONS)


def overwrite_row(name, index, value):
    return lambda path: zarr.open_array(path / name, mode="r+").__setitem__(index, value)


@pytest.mark.parametrize(
    ("corrupt_dataset", "message"),
    [
        (shutil.rmtree, "no such dataset"),
        (lambda path: shutil.rmtree(path / "meta"), "not a Zarr dataset"),
        (lambda path: shutil.rmtree(path / "data/done"), "lacks data/done; it has action"),
        (lambda path: (path / "data/action/0.0").unlink(), "chunks of data/action are missing"),
        (lambda path: (path / "data/action/0.0").write_bytes(b"junk" * 9), "damaged"),
        (lambda path: (path / "meta/episode_ends/.zarray").write_text("{"), "damaged"),
        (lambda path: zarr.open_group(path).attrs.update(pushgrasp_version=99), "newer"),
        (overwrite_row("meta/episode_ends", 1, 1), "strictly increasing"),
        (overwrite_row("meta/episode_ends", 2, 8), "has 5 rows, but the episodes end at 8"),
        (overwrite_row("data/action", 3, np.nan), "not finite"),
    ],
)
def test_corruption_is_reported(dataset, corrupt_dataset, message):
    corrupt_dataset(dataset)
    with pytest.raises(InputError, match=message):
        DatasetReader(dataset, SHAPES).read()


def test_mismatched_row_shape_is_reported(dataset):
    with pytest.raises(
        InputError, match=r"data/action has rows of \(2,\) float32, expected numbers of shape \(7,\)"
    ):
        DatasetReader(dataset, {"action": (7,)})


def test_published_demonstrations_are_read(public_data):
    path = public_data / "pusht" / "pusht_cchi_v7_replay.zarr"
    episodes = DatasetReader(path, {"keypoint": (9, 2), "action": (2,)}).read()
    assert (len(episodes.ends), len(episodes.arrays["keypoint"])) == (206, 25_650)
