"""`pushgrasp pick` in simulation."""

import io
import json

import numpy as np
import pytest
from simulated_rig import patch_text_tracker

from pushgrasp.cli.main import main
from pushgrasp.core.errors import BackendError
from pushgrasp.hardware.simulated import SimulatedCamera, SimulatedGripper


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["paper", "one-camera"])
def test_each_action_is_confirmed_before_it_is_executed(tmp_path, monkeypatch, capsys, cell):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n" * 11))
    command = ["pick", "--cell", cell, "--suite", "loose", "--agent", "scripted", "--out", str(tmp_path)]
    assert main([*command, "--backend", "mujoco", "--noise"]) == 0
    record = json.loads((tmp_path / "episode.json").read_text())
    assert record["success"]
    assert capsys.readouterr().err.count("Execute it?") == len(record["actions"])
    assert (tmp_path / "episode.zarr").is_dir()


@pytest.mark.parametrize(
    ("device", "method"), [(SimulatedGripper, "start_motion"), (SimulatedCamera, "capture_image")]
)
def test_action_that_a_fault_interrupts_is_recorded(tmp_path, monkeypatch, device, method):
    original = getattr(device, method)

    def fail_while_holding(self, *arguments):
        gripper = self if device is SimulatedGripper else self._arm._gripper
        if gripper.get_state().gripping:
            raise BackendError("the device failed")
        return original(self, *arguments)

    monkeypatch.setattr(device, method, fail_while_holding)
    scene = tmp_path / "scene.txt"
    scene.write_text("pushgrasp-scene 2\ncube 0.5 0.0 0.025 0 0 0 target color=red\n")
    assert (
        main(["pick", "--scenes", str(scene), "--agent", "scripted", "--yes", "--out", str(tmp_path / "out")])
        == 2
    )
    (action,) = json.loads((tmp_path / "out" / "episode.json").read_text())["actions"]
    assert (action["primitive"], action["fault"]) == ("grasp", "interrupted: the device failed")
    assert (tmp_path / "out" / "index.html").is_file()


@pytest.fixture
def scene_options(tmp_path):
    scene = tmp_path / "scene.txt"
    scene.write_text(
        "pushgrasp-scene 2\ncube 0.45 -0.1 0.025 0 0 0 target color=red\nhalf-cube 0.55 0.1 0.0125 0 90 0\n"
    )
    output_options = ["--out", str(tmp_path / "out")]
    return ["pick", "--cell", "table", "--scenes", str(scene), "--agent", "scripted", *output_options]


def read_record(directory):
    return json.loads((directory / "out" / "episode.json").read_text())


@pytest.mark.slow
def test_order_puts_each_item_at_its_position(tmp_path, scene_options, capsys):
    order = ["--text", "the Half Cube", "--text", "red", "--place", "0.5", "-0.4", "--place", "0.3", "-0.4"]
    assert main([*scene_options, *order, "--masks", "truth", "--yes", "--images", "color"]) == 0
    record = read_record(tmp_path)
    assert record["success"]
    assert [item["outcome"] for item in record["items"]] == ["placed", "placed"]
    positions = [entry["position"][:2] for entry in record["object_positions"]]
    np.testing.assert_allclose(positions, [(0.3, -0.4), (0.5, -0.4)], atol=0.01)
    assert "2. red, for (0.3, -0.4): placed" in capsys.readouterr().out


def test_declined_action_ends_the_order(tmp_path, scene_options, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nn\ny\n"))
    order = ["--name", "red", "--name", "half-cube", "--place", "0.5", "-0.4", "--place", "0.3", "-0.4"]
    assert main([*scene_options, *order, "--masks", "truth"]) == 2
    assert [item["outcome"] for item in read_record(tmp_path)["items"]] == ["not picked", "not attempted"]


def test_text_selects_a_single_target(tmp_path, scene_options, monkeypatch):
    patch_text_tracker(monkeypatch, {"the tall block": 0.05})
    assert main([*scene_options, "--text", "the tall block", "--yes"]) == 0
    record = read_record(tmp_path)
    assert record["actions"][-1]["grasped"]
    assert "items" not in record


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--text a --text b", "got 0 for 2 targets"),
        ("--text a --place 0.3 0.4 --place 0.5 0.4", "got 2 for 1 targets"),
        ("--text a --name red", "give only one of"),
        ("--text a --masks segnet", "does not take --text"),
        ("--text a --place 300 400", "out of the arm's reach"),
        ("--text a --place nan 0.4", "must be finite"),
        ("--text a --place 0.2 -0.45", "of the discard position"),
        ("--text a --place 0.5 0.16 --cell bin", "no clearance from fixture[2]"),
        ("--text mug --masks truth --yes", "half-cube"),
    ],
)
def test_invalid_order_is_refused(tmp_path, scene_options, capsys, options, message):
    assert main([*scene_options, *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["pick", "calibrate", "evaluate", "doctor"])
def test_real_backend_has_no_default_address(tmp_path, capsys, command):
    output_options = [] if command == "doctor" else ["--out", str(tmp_path)]
    assert main([command, "--backend", "real", "--cell", "table", *output_options]) == 2
    assert "there is no default address" in capsys.readouterr().err
