"""`pushgrasp hover`, against the stand-ins on loopback."""

import io
import math

import pytest
from robot_standin import ROBOTIQ

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main

TABLE_POINT = (0.33, -0.19, 0.0)


def project_point(cell_path, point):
    return [f"{value:.1f}" for value in load_cell(cell_path).cameras[0].project(point)[:2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra_toml", "expected_height", "expected_yaw"),
    [("mounting_angle = 30", 0.05, 0), ("coupling_length = 0", 0.05 - 0.0119, -30)],
    ids=["correct cell", "wrong cell"],
)
def test_hover_shows_errors_of_coupling_and_mounting_angle(
    start_robot, standin, monkeypatch, extra_toml, expected_height, expected_yaw
):
    cell_path = start_robot(gripper=ROBOTIQ, suite="lone", mounting_angle=30, extra_toml=extra_toml)
    pixel = " ".join(project_point(cell_path, TABLE_POINT))
    monkeypatch.setattr("sys.stdin", io.StringIO(f"y\nnot a pixel\n{pixel}\ny\n"))
    assert main(["hover", "--cell", str(cell_path)]) == 0
    status = standin.call("get_status")
    pose = status["tip_pose"]
    assert pose[:3, 3] == pytest.approx((*TABLE_POINT[:2], expected_height), abs=0.001)
    assert math.degrees(math.atan2(pose[1, 0], pose[0, 0])) == pytest.approx(expected_yaw, abs=0.1)
    assert (status["program_state"], status["moves"][-1].speed) == ("STOPPED", 0.05)


@pytest.mark.parametrize(
    ("point", "answers", "message"),
    [
        (TABLE_POINT, "y\nn\n", "not confirmed"),
        ((0.5, 0.25, 0.0), "y\ny\n", "outside the workspace"),
        ((0.5, 0.9, 0.0), "y\ny\n", "must be inside the 640×480 image"),
    ],
)
def test_refused_hover_does_not_move_arm(start_robot, standin, monkeypatch, capsys, point, answers, message):
    cell_path = start_robot()
    monkeypatch.setattr("sys.stdin", io.StringIO(answers))
    assert main(["hover", "--cell", str(cell_path), "--click", *project_point(cell_path, point)]) == 2
    assert message in capsys.readouterr().err
    assert standin.call("get_status")["moves"] == []
