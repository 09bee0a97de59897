"""The built-in cells, and the function that loads a cell by name or path."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pushgrasp.core.cell import PAPER, Cell, MountedCamera, create_bin_walls
from pushgrasp.core.errors import create_choice_error
from pushgrasp.core.gripper import GRIPPERS, Gripper, find_gripper

_TABLE = replace(PAPER, name="table", gripper=GRIPPERS["rg2-110"], discard=(0.15, -0.45))
CELLS = {
    "paper": PAPER,
    "table": _TABLE,
    "one-camera": replace(_TABLE, name="one-camera", mounts=PAPER.mounts[1:]),
    "bin": replace(_TABLE, name="bin", fixtures=create_bin_walls((0.30, -0.15), (0.70, 0.15), height=0.12)),
    "tote": replace(
        _TABLE,
        name="tote",
        fixtures=create_bin_walls((0.385, -0.15), (0.615, 0.15), height=0.15),
        max_tilt=45.0,
    ),
}


def load_cell(
    name_or_path: str | Path | Cell | None = None,
    gripper: str | Gripper | None = None,
    max_tilt: float | None = None,
) -> Cell:
    """Return the built-in cell with this name, the cell in this TOML file, or the cell itself.

    None selects `paper`. A `gripper` (a preset name, a JSON file of dimensions or a `Gripper`) and a
    `max_tilt` in degrees override the cell's own.
    """
    if name_or_path is None or isinstance(name_or_path, Cell):
        cell = name_or_path or PAPER
    elif isinstance(name_or_path, str) and name_or_path.lower() in CELLS:
        cell = CELLS[name_or_path.lower()]
    elif Path(name_or_path).suffix or Path(name_or_path).exists():
        from pushgrasp.cells.files import read_cell

        cell = read_cell(Path(name_or_path))
    else:
        raise create_choice_error("cell", str(name_or_path), (*CELLS, "a .toml file"))
    cell = cell if max_tilt is None else replace(cell, max_tilt=max_tilt)
    return cell if gripper is None else _replace_gripper(cell, find_gripper(gripper))


def _replace_gripper(cell: Cell, gripper: Gripper) -> Cell:
    """Return `cell` with `gripper`. Wrist cameras keep their pose on the flange, whose height changes."""
    new_cell = replace(cell, gripper=gripper)

    def update_mount(mount: MountedCamera) -> MountedCamera:
        if mount.held_at is None or new_cell.tool_length == cell.tool_length:
            return mount
        pose = cell.compute_camera_pose(mount, new_cell.compute_capture_pose(mount.held_at))
        return replace(mount, pose=tuple(np.ravel(pose).tolist()))

    return replace(new_cell, mounts=tuple(map(update_mount, cell.mounts)))
