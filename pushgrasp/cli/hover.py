"""`pushgrasp hover`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pushgrasp.cells.option import CellOption
from pushgrasp.core.errors import InputError

if TYPE_CHECKING:
    from pushgrasp.core.camera import Frame

MIN_HEIGHT, MAX_HEIGHT = 0.01, 0.2


@dataclass(frozen=True, kw_only=True)
class Options:
    cell: CellOption = None
    """A TOML file that names the robot."""
    camera: int = 1
    """The number of the camera to check, from 1."""
    click: tuple[float, float] | None = None
    """The column and row of the point in that camera's image. If omitted, you are prompted."""
    height: float = 0.05
    """Meters from the point up to the closed fingertips."""
    yes: bool = False
    """Move without confirmations."""


def run(options: Options) -> None:
    import contextlib

    import numpy as np

    from pushgrasp.cells.loading import load_cell
    from pushgrasp.envs.real import RealTask
    from pushgrasp.hardware.handeye.files import check_calibrated
    from pushgrasp.hardware.hover import execute_hover, locate_pixel, plan_hover
    from pushgrasp.hardware.rig import open_real_rig
    from pushgrasp.hardware.terminal import create_confirmation

    cell, confirm = load_cell(options.cell), create_confirmation(options.yes)
    robot = cell.get_robot()
    cell.get_mount(options.camera)
    check_calibrated(cell)
    if not MIN_HEIGHT <= options.height <= MAX_HEIGHT:
        raise InputError(f"--height must be in [{MIN_HEIGHT}, {MAX_HEIGHT}] meters, got {options.height}")
    with contextlib.closing(open_real_rig(cell)) as rig:
        if not confirm("The arm will move to where the cameras capture the workspace."):
            raise InputError("the move was not confirmed, so nothing moved")
        frame = RealTask(rig).capture_frames()[options.camera - 1]
        point = locate_pixel(frame, *(options.click or _prompt_for_pixel(frame)))
        entry, goal = plan_hover(rig, point + np.array([0, 0, options.height]))
        location = f"{1000 * options.height:g} mm above {point.round(3).tolist()}"
        if not confirm(f"The fingers will close, and descend to {location}."):
            raise InputError("the descent was not confirmed")
        execute_hover(rig, entry, goal)
    print(
        f"The arm has stopped. Its fingertips should be {location}, and close along the base's x axis.\n"
        "- If they are beside the point, calibrate again, and check the frame names in the pose file.\n"
        "- If they are too low, add the difference to robot.coupling_length "
        f"(now {cell.coupling_length:.4f} m), and check robot.base_height.\n"
        "- If the closing axis is rotated clockwise as seen from above, add that angle to "
        f"robot.mounting_angle (now {robot.mounting_angle:g}°)."
    )


def _prompt_for_pixel(frame: Frame) -> tuple[float, ...]:
    import tempfile
    from pathlib import Path

    import cv2

    from pushgrasp.evaluation.session import prompt_for_click
    from pushgrasp.hardware.terminal import print_message, prompt_for_text

    with tempfile.TemporaryDirectory(prefix="pushgrasp-") as directory:
        cv2.imwrite(path := str(Path(directory) / "camera.png"), frame.color[..., ::-1])
        while True:
            answer = prompt_for_text(f"The camera's image is {path}. Point (U V, or Enter to click):")
            try:
                u, v = map(float, answer.replace(",", " ").split() or prompt_for_click(frame))
            except InputError as error:
                print_message(str(error))
            except ValueError:
                print_message(f"the point must be two numbers, a column and a row, got {answer!r}")
            else:
                return u, v
