"""The commands with `--backend real`, through the real client libraries, against the stand-ins."""

import contextlib
import io
import json
import signal
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from blocks import create_block, create_tilted_grasp
from robot_standin import LONG_TIMEOUTS, RG2, ROBOTIQ, run_pick, write_cell
from robot_standin.server import bind_ports
from simulated_rig import patch_text_tracker

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.core.action import Action
from pushgrasp.core.errors import InputError
from pushgrasp.diagnostics.hardware_checks import create_hardware_checks
from pushgrasp.hardware import realsense, rig
from pushgrasp.hardware.controller import CLOSING_STEP, HardwareController
from pushgrasp.hardware.drivers import Timeouts
from pushgrasp.hardware.handeye.solve import compute_pose_error
from pushgrasp.scenes.scene import Scene
from pushgrasp.training.diffusion.demonstrations import read_demonstrations


def read_episode_record(cell_path):
    return json.loads((cell_path.parent / "out" / "episode.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("gripper", [RG2, ROBOTIQ], ids=["rg2", "2f85"])
def test_pick_completes_episode(start_robot, standin, gripper):
    cell_path = start_robot(gripper=gripper, mounting_angle=45, extra_toml="mounting_angle = 45")
    assert run_pick(cell_path, "--yes", "--max-actions", "4") == 0
    status, actions = standin.call("get_status"), read_episode_record(cell_path)["actions"]
    assert status["is_target_discarded"]
    assert all(move.speed <= 0.25 and move.has_watchdog for move in status["moves"])
    (episode,) = read_demonstrations(cell_path.parent / "out" / "episode.zarr")
    assert episode.succeeded
    assert len(episode.observations) == sum("not executed" not in str(action["fault"]) for action in actions)
    assert (cell_path.parent / "out" / "index.html").stat().st_size > 10_000


@pytest.mark.slow
def test_order_is_filled_from_text(start_robot, standin, monkeypatch):
    blocks = (create_block(x=0.42, y=-0.1), create_block((0.04, 0.04, 0.03), x=0.55, y=-0.1))
    cell_path = start_robot(gripper=ROBOTIQ, scene=Scene("test", blocks, target=0))
    patch_text_tracker(monkeypatch, {"tall": 0.05, "short": 0.03})
    options = ["--backend", "real", "--cell", str(cell_path), "--out", str(cell_path.parent / "out")]
    order = ["--text", "tall", "--text", "short", "--place", "0.3", "-0.4", "--place", "0.45", "-0.4"]
    assert main(["pick", *options, *order, "--agent", "scripted", "--yes"]) == 0
    expected = [(0.3, -0.4, 0.025), (0.45, -0.4, 0.015)]
    np.testing.assert_allclose(standin.call("get_status")["object_positions"], expected, atol=0.01)
    assert [item["outcome"] for item in read_episode_record(cell_path)["items"]] == ["placed", "placed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "exit_code", "message", "abort_causes"),
    [
        ("no frames", 2, "its frames are stale", ["stopl"]),
        ("no depth", 2, "its frames are stale", ["stopl"]),
        ("cable cut", 2, "connection", ["watchdog"]),
        ("connection closed", 2, "connection", ["watchdog"]),
        ("process killed", 2, "connection", ["watchdog", "dashboard"]),
        ("gripper lost", 2, "no connection", ["stopl"]),
        ("gripper fault", 2, "safety circuit", ["stopl"]),
        ("SAFEGUARD_STOP", 2, "a safeguard stop has halted it", ["dashboard"]),
        ("Ctrl-C", 130, "interrupted", ["stopl"]),
    ],
)
def test_fault_during_descent_stops_arm(
    start_robot, standin, monkeypatch, capsys, fault, exit_code, message, abort_causes
):
    rigs = []
    monkeypatch.setattr(
        "pushgrasp.evaluation.session.open_real_rig",
        lambda cell: rigs.append(rig.open_real_rig(cell)) or rigs[0],
    )

    def on_fault():
        if fault == "Ctrl-C":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        elif fault == "process killed":
            rigs[0].arm._child.kill()
        elif fault.startswith("no "):
            rigs[0].cameras[0]._timeouts = Timeouts()
        elif fault in ("cable cut", "connection closed"):
            rigs[0].arm._timeouts = Timeouts()

    timeouts = LONG_TIMEOUTS._replace(gripper=4) if fault == "gripper lost" else LONG_TIMEOUTS
    cell_path = start_robot(fault=fault, on_fault=on_fault, timeouts=timeouts)
    assert run_pick(cell_path, "--yes") == exit_code
    assert message in capsys.readouterr().err.splitlines()[-1]
    status = standin.wait_until(lambda status: status["program_state"] == "STOPPED")
    (abort_cause,), last_move = status["abort_causes"], status["moves"][-1]
    assert abort_cause in abort_causes
    assert last_move.goal[2, 3] < last_move.start[2, 3] - 0.05, "the descent must be the last move"
    assert rigs[0].arm._child.poll() is not None
    assert message in read_episode_record(cell_path)["refusal"]


@pytest.mark.parametrize("answers", ["", "n\n", "y\n", "y\n\n", "y\nno\n"])
def test_arm_does_not_move_without_confirmation(start_robot, standin, monkeypatch, answers):
    cell_path = start_robot()
    monkeypatch.setattr("sys.stdin", io.StringIO(answers))
    assert run_pick(cell_path) == 2
    assert standin.call("get_status")["moves"] == []


def test_action_is_skipped_if_objects_move_during_confirmation(start_robot, standin, monkeypatch):
    cell_path, questions = start_robot(), []

    def confirm(question):
        questions.append(question)
        if len(questions) == 2:
            standin.call("shift_objects", 0.04)
        return len(questions) < 3

    monkeypatch.setattr("pushgrasp.evaluation.session.prompt_for_confirmation", confirm)
    assert run_pick(cell_path) == 2
    assert "moved" in read_episode_record(cell_path)["actions"][0]["fault"]
    assert standin.call("get_status")["moves"] == []


@pytest.mark.slow
def test_guard_stops_descent_and_closing_keeps_fingertip_height(start_robot, standin):
    with contextlib.closing(rig.open_real_rig(load_cell(start_robot()))) as devices:
        controller, (x, y, z) = HardwareController(devices), standin.call("get_status")["target_position"]
        motion, fault, *_ = controller.execute(Action("push", (x, y, 0.003), 0.0, (x + 0.05, y, 0.003)), 0.08)
        assert fault == "blocked"
        assert motion.tip[:, 2].min() > z
        assert standin.call("get_status")["abort_causes"] == ["stopl"]
        assert not controller.execute(Action("grasp", (0.3, -0.3, 0.01), 0.0), 0.0).held
    status = standin.call("get_status")
    assert 0.008 < min(status["closing_heights"]) < max(status["closing_heights"]) < 0.012 + CLOSING_STEP
    descents = [move for move in status["moves"] if move.goal[2, 3] < move.start[2, 3] - 0.04]
    assert min(descents, key=lambda move: move.goal[2, 3]).speed == 0.05


@pytest.mark.slow
def test_grasp_tilted_30_degrees_lifts_small_cube_beside_tote_wall(start_robot, standin):
    walls = "".join(
        f"[[fixture]]\nmin = {list(box.min)}\nmax = {list(box.max)}\n" for box in load_cell("tote").fixtures
    )
    scene = Scene("test", (create_block((0.025, 0.025, 0.025), y=0.135),), target=0)
    cell = load_cell(start_robot(scene=scene, mounting_angle=45, extra_toml=f"mounting_angle = 45\n{walls}"))
    with contextlib.closing(rig.open_real_rig(cell)) as devices:
        controller, action = HardwareController(devices), create_tilted_grasp(0.5, 0.134, 30, 90)
        assert "would hit fixture" in controller.find_violation(create_tilted_grasp(0.5, 0.134, 0, 90))
        assert controller.find_violation(action) is None
        assert controller.execute(action, 0.025).held
    assert standin.call("get_status")["target_position"] == pytest.approx((*cell.discard, 0.0125), abs=0.01)


@pytest.mark.slow
def test_encompassing_grasp_counts_as_held_and_is_put_down(start_robot, standin):
    scene = Scene("test", (create_block(),), target=0)
    cell = load_cell(start_robot(gripper=ROBOTIQ, scene=scene, gripper_options={"is_encompassing": True}))
    with contextlib.closing(rig.open_real_rig(cell)) as devices:
        execution = HardwareController(devices).execute(Action("grasp", (0.5, 0, 0.015), 0.0), 0.05)
    assert execution.motion.opening[-1] == 0
    assert execution.held
    assert standin.call("get_status")["target_position"] == pytest.approx((*cell.discard, 0.025), abs=0.01)


def test_action_beyond_controller_safety_plane_is_refused(start_robot):
    cell = load_cell(start_robot(controller_options={"max_x": 0.5}))
    with contextlib.closing(rig.open_real_rig(cell)) as devices:
        inside, outside = (
            HardwareController(devices).find_violation(Action("grasp", (x, 0, 0.02), 0.0))
            for x in (0.45, 0.55)
        )
    assert inside is None
    assert "safety limits" in outside


def test_pick_refuses_uncalibrated_camera(start_robot, standin, capsys):
    assert run_pick(start_robot(is_calibrated=False), "--yes") == 2
    assert "camera[1]: is not calibrated" in capsys.readouterr().err
    assert standin.call("get_status")["moves"] == []


@pytest.mark.slow
def test_evaluate_uses_operator_verdict(start_robot, monkeypatch, capsys):
    cell_path = start_robot()
    output_directory = cell_path.parent / "out"
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nit\ny\nn\n"))
    options = [
        "--cell",
        str(cell_path),
        "--out",
        str(output_directory),
        "--rounds",
        "1",
        "--max-actions",
        "1",
    ]
    assert main(["evaluate", "--backend", "real", "--agent", "scripted", "--suite", "lone", *options]) == 0
    assert "Was that the target, and nothing else?" in capsys.readouterr().err
    (episode,) = json.loads((output_directory / "results.json").read_text())["episodes"]
    assert episode["outcome"] == "out of actions"


@pytest.mark.slow
def test_calibrate_measures_pose_and_corrects_depth(start_robot):
    cell_path = start_robot(is_calibrated=False, has_board=True, depth_error=0.019)
    expected = load_cell(cell_path).cameras[0].world_from_camera
    cell_path.write_text(cell_path.read_text().replace("[0.62, 0.0, 0.95]", "[0.65, 0.01, 0.93]"))
    assert main(["calibrate", "--backend", "real", "--cell", str(cell_path), "--yes", "--poses", "12"]) == 0
    cell = load_cell(cell_path)
    distance, angle = compute_pose_error(cell.cameras[0].world_from_camera, expected)
    assert cell.mounts[0].calibrated
    assert distance < 0.0015
    assert np.degrees(angle) < 0.2
    detail = create_hardware_checks(cell)["camera 1"]()
    assert float(detail.removesuffix(" mm").rpartition("z = ")[2]) == pytest.approx(0, abs=1.5)


def test_doctor_reads_each_device_without_moving(start_robot, standin):
    checks = create_hardware_checks(load_cell(start_robot()))
    details = {subject: check() for subject, check in checks.items()}
    assert "UR5, PolyScope 5.15" in details["arm"]
    assert "101.0 mm" in details["gripper"]
    assert "the table at z = " in details["camera 1"]
    assert standin.call("get_status")["moves"] == []


def test_doctor_attributes_table_error_to_uncorrected_depth(start_robot):
    with pytest.raises(InputError, match=r"table at z = -1[6-9] mm.*no depth correction"):
        create_hardware_checks(load_cell(start_robot(depth_error=0.019)))["camera 1"]()


@pytest.mark.parametrize("is_listening", [False, True])
def test_doctor_reports_absent_or_unresponsive_robot(tmp_path, monkeypatch, capsys, is_listening):
    monkeypatch.setattr(realsense, "_create_context", lambda: SimpleNamespace(query_devices=list))
    host, sockets = bind_ports()
    with contextlib.ExitStack() as stack:
        for listener in map(stack.enter_context, sockets.values()):
            if is_listening:
                listener.listen()
        cell_path = write_cell(tmp_path, host, sockets["rg2"].getsockname()[1])
        assert main(["doctor", "--backend", "real", "--cell", str(cell_path)]) == 2
    output = capsys.readouterr()
    assert f"arm: the robot at {host}: no connection" in output.err
    assert "FAIL gripper: the RG2" in output.out
    assert "FAIL camera 1: no RealSense camera is connected" in output.out
