"""`pushgrasp gripper`."""

from dataclasses import dataclass
from typing import Literal

import tyro

from pushgrasp.cells.option import CellOption
from pushgrasp.core.errors import BackendError, InputError

POLL_INTERVAL = 0.02
"""Seconds between two queries of the gripper's state."""


@dataclass(frozen=True, kw_only=True)
class Options:
    operation: tyro.conf.Positional[Literal["open", "activate"]]
    """open releases what the gripper holds. activate resets a 2F-85, cycles its fingers, and opens it."""
    cell: CellOption = None
    """A TOML file that names the robot. The arm is not contacted."""
    yes: bool = False
    """Move the fingers without a confirmation."""


def run(options: Options) -> None:
    import contextlib
    import time

    from pushgrasp.cells.loading import load_cell
    from pushgrasp.hardware.grippers import GAP_TOLERANCE
    from pushgrasp.hardware.rig import TIMEOUTS, open_gripper
    from pushgrasp.hardware.terminal import create_confirmation

    cell = load_cell(options.cell)
    activate = cell.get_robot().gripper == "2f85" and options.operation == "activate"
    motion = "open and close fully" if activate else "open"
    if not create_confirmation(options.yes)(f"The fingers will {motion}, and drop anything that they hold."):
        raise InputError("the move was not confirmed, so nothing moved")
    with contextlib.closing(open_gripper(cell, activate)) as gripper:
        gripper.start_motion(cell.gripper.opening)
        deadline = time.monotonic() + TIMEOUTS.connection
        while (state := gripper.get_state()).moving and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL)
        gripper.stop()
    # A 2F-85's software limit is up to 13 of its 228 position steps short of the nominal stroke.
    if state.gap < cell.gripper.opening - 3 * GAP_TOLERANCE:
        raise BackendError(
            f"the pads stopped {1000 * state.gap:.1f} mm apart, "
            f"short of {1000 * cell.gripper.opening:.0f} mm: check that the fingers can move freely"
        )
    print(f"The pads are {1000 * state.gap:.1f} mm apart.")
