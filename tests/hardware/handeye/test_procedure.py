"""`calibrate` on a simulated rig."""

import contextlib
import json
import math
from dataclasses import replace

import numpy as np
import pytest

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.hardware.handeye.board import Board
from pushgrasp.hardware.handeye.files import check_calibrated
from pushgrasp.hardware.handeye.procedure import calibrate_camera
from pushgrasp.hardware.handeye.simulation import place_board
from pushgrasp.hardware.handeye.solve import compute_pose_error
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.perception.calibration import read_pose
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.sim.simulator import open_simulator

CELL = """version = 1
arm = "ur5e"
gripper = "rg2"
workspace = {x = [0.3, 0.7], y = [-0.2, 0.2]}
robot = {address = "127.0.0.1", coupling_length = 0.02, mounting_angle = 45}
[[camera]]
focal = 615
pose = "pose.json"
"""
FIXED_CAMERA = CELL + "eye = [0.95, 0.0, 0.55]\nlook_at = [0.5, 0.0, 0.0]\n"
WRIST_CAMERA = CELL + "held_at = [0.42, 0.0, 0.33]\neye = [0.49, 0.01, 0.5]\nlook_at = [0.48, 0.0, 0.0]\n"


def load_text(directory, text):
    (directory / "cell.toml").write_text(text)
    return load_cell(directory / "cell.toml")


@contextlib.contextmanager
def open_rig_with_board(cell, board=None):
    with contextlib.closing(SimulatedRig(open_simulator("mujoco", cell), SensorModel())) as rig:
        place_board(rig, 1, board or Board())
        yield rig


@pytest.mark.parametrize("text", [FIXED_CAMERA, WRIST_CAMERA], ids=["fixed", "wrist"])
def test_pose_is_recovered_from_noisy_images_and_wrong_estimate(tmp_path, text):
    cell = load_text(tmp_path, text)
    with open_rig_with_board(cell) as rig:
        expected, start = cell.cameras[0].world_from_camera, rig.arm.flange
        noise = SensorModel(calibration_shift=0.02, calibration_tilt=0.03)
        estimate = expected @ noise.sample_calibration_error(np.random.default_rng(0))
        rig.cell = replace(cell, mounts=(replace(cell.mounts[0], pose=tuple(estimate.ravel())),))
        result = calibrate_camera(rig, 1, Board(), 16, confirm=lambda _: True)
        assert rig.arm.flange == pytest.approx(start)
    actual = start @ result.mount_from_camera if text == WRIST_CAMERA else result.mount_from_camera
    distance, angle = compute_pose_error(actual, expected)
    assert compute_pose_error(estimate, expected)[0] > 0.01
    assert distance < 0.0015
    assert math.degrees(angle) < 0.2
    assert result.depth_correction.compute_factor(0, 0, 0.6) == pytest.approx(1, abs=0.002)


def test_slipping_board_is_refused(tmp_path):
    with open_rig_with_board(load_text(tmp_path, FIXED_CAMERA)) as rig:
        camera, render_board, moves = rig.cameras[0], rig.cameras[0].render_overlay, []
        slip = np.eye(4)
        slip[0, 3] = 0.008

        def render_slipped_board(frame):
            flange = rig.arm.flange
            rig.arm.flange = flange @ slip if len(moves) > 6 else flange
            frame, rig.arm.flange = render_board(frame), flange
            return frame

        camera.render_overlay = render_slipped_board
        with pytest.raises(PushGraspError, match=r"the fit is poor.*error \d\.\d\d mm"):
            calibrate_camera(rig, 1, Board(), 12, confirm=lambda move: moves.append(move) or True)


def test_scaled_print_is_refused(tmp_path):
    with (
        open_rig_with_board(load_text(tmp_path, FIXED_CAMERA), Board(0.033)) as rig,
        pytest.raises(PushGraspError, match="measure 94"),
    ):
        calibrate_camera(rig, 1, Board(), 12, confirm=lambda _: True)


def test_arm_does_not_move_without_confirmation_and_visible_board(tmp_path):
    with open_rig_with_board(load_text(tmp_path, FIXED_CAMERA)) as rig:
        start = rig.arm.flange
        with pytest.raises(InputError, match="not confirmed"):
            calibrate_camera(rig, 1, Board(), 10, confirm=lambda _: False)
        rig.cameras[0].render_overlay = lambda frame: frame
        with pytest.raises(InputError, match="does not see the board"):
            calibrate_camera(rig, 1, Board(), 10, confirm=lambda _: True)
        assert rig.arm.flange is start


def test_simulated_calibration_never_replaces_estimate_or_measured_pose(tmp_path, capsys):
    cell, pose_path = load_text(tmp_path, WRIST_CAMERA), tmp_path / "pose.json"
    command = ["calibrate", "--cell", cell.name, "--yes", "--poses", "12"]
    assert main(command) == 0
    pose = read_pose(pose_path, cell.compute_capture_pose(cell.mounts[0].held_at))
    assert compute_pose_error(pose, cell.cameras[0].world_from_camera)[0] < 0.0015
    edited = load_text(tmp_path, WRIST_CAMERA.replace("0.49, 0.01", "0.45, 0.03"))
    assert edited.cameras[0].world_from_camera[:3, 3] == pytest.approx([0.45, 0.03, 0.5])
    with pytest.raises(InputError, match=r"pose\.json comes from a simulated calibration"):
        check_calibrated(edited)
    measured = json.dumps({"tool_from_camera": json.loads(pose_path.read_text())["tool_from_camera"]})
    pose_path.write_text(measured)
    for options in ([], ["--out", str(tmp_path)]):
        assert main([*command, *options]) == 2
        assert "does not replace the measured pose" in capsys.readouterr().err
    assert pose_path.read_text() == measured


def test_printed_board_has_actual_size(tmp_path):
    assert main(["calibrate", "--print-board", str(tmp_path / "board.pdf")]) == 0
    media_box = (tmp_path / "board.pdf").read_bytes().partition(b"/MediaBox [")[2].partition(b"]")[0].split()
    assert float(media_box[2]) / 72 * 25.4 == pytest.approx(7.5 * 35, abs=0.1)
