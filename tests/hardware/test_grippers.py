"""The gripper drivers and `pushgrasp gripper`, against the stand-ins on loopback."""

import contextlib
import io
import time

import pytest
from robot_standin import RG2, ROBOTIQ

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.hardware.rig import open_gripper

BOTH_GRIPPERS = pytest.mark.parametrize("gripper", [RG2, ROBOTIQ], ids=["rg2", "2f85"])


def close_fingers(cell_path):
    with contextlib.closing(open_gripper(load_cell(cell_path))) as gripper:
        gripper.start_motion(0.0)
        deadline = time.monotonic() + 60
        while (state := gripper.get_state()).moving:
            assert time.monotonic() < deadline
            time.sleep(0.02)
    return state


@BOTH_GRIPPERS
def test_empty_gripper_is_not_gripping_and_command_opens_it(start_robot, standin, gripper):
    cell_path = start_robot(gripper=gripper)
    state = close_fingers(cell_path)
    assert state.gap == pytest.approx(0, abs=0.001)
    assert not state.gripping
    assert main(["gripper", "open", "--cell", str(cell_path), "--yes"]) == 0
    assert standin.call("get_status")["gap"] == pytest.approx(load_cell(cell_path).gripper.opening, abs=0.002)


@pytest.mark.parametrize(
    ("bits", "message"),
    [
        ((2,), "is pushed; free the finger$"),
        ((4,), "is pushed; free the finger$"),
        ((2, 3), "has tripped.*power-cycle"),
        ((5,), "has tripped.*power-cycle"),
        ((4, 6), "at power-on.*power-cycle"),
    ],
)
def test_rg2_safety_bits_give_their_cause(start_robot, bits, message):
    cell = load_cell(start_robot(gripper_options={"fault": sum(1 << bit for bit in bits)}))
    with pytest.raises(BackendError, match=message):
        open_gripper(cell)


def test_opening_beyond_rg2_stroke_is_refused(start_robot):
    with pytest.raises(InputError, match=r"opening = 0\.101"):
        open_gripper(load_cell(start_robot(gripper='"rg2-110"')))


@pytest.mark.parametrize("options", [{"is_active": False}, {"fault": 0x0E}], ids=["inactive", "fault"])
def test_activate_makes_2f85_usable_after_confirmation(start_robot, monkeypatch, options):
    cell_path = start_robot(gripper=ROBOTIQ, gripper_options=options)
    command = ["gripper", "activate", "--cell", str(cell_path)]
    monkeypatch.setattr("sys.stdin", io.StringIO("n\ny\n"))
    assert main(command) == 2
    with pytest.raises(BackendError, match="pushgrasp gripper activate"):
        open_gripper(load_cell(cell_path))
    assert main(command) == 0
    with contextlib.closing(open_gripper(load_cell(cell_path))) as gripper:
        assert gripper.get_state().gap == pytest.approx(0.085, abs=0.001)


def test_gripper_command_requires_robot(capsys):
    assert main(["gripper", "open", "--cell", "table", "--yes"]) == 2
    assert "names no robot" in capsys.readouterr().err
