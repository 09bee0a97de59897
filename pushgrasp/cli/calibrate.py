"""`pushgrasp calibrate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pushgrasp.cells.option import CellOption
from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.core.cell import Cell, MountedCamera
from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.settings import REAL_BACKEND

if TYPE_CHECKING:
    from pushgrasp.hardware.handeye.board import Board
    from pushgrasp.hardware.rig import Rig

MAX_POSE_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class Options:
    cell: CellOption = None
    """A TOML file, or a built-in cell for a simulated calibration."""
    camera: int = 1
    """The number of the cell's camera, from 1."""
    backend: str | None = None
    """real, or a simulator, which renders the board with camera noise. A simulator by default."""
    out: Path | None = None
    """An output directory for pose.json, instead of the pose file that the cell names."""
    print_board: Path | None = None
    """Only write the board to this PDF file, to be printed at its actual size."""
    square: float = 0.035
    """The side of the board's squares in meters, as measured on the print."""
    poses: int = 30
    """The number of arm poses at which the board is captured."""
    yes: bool = False
    """Move without a confirmation before each pose."""
    seed: int = 0
    """Determines the arm's poses."""
    coppeliasim: str = COPPELIASIM_ADDRESS
    """HOST:PORT of the running CoppeliaSim, for that back end."""


def run(options: Options) -> None:
    import contextlib
    import math

    from pushgrasp.cells.loading import load_cell
    from pushgrasp.hardware.handeye.board import Board
    from pushgrasp.hardware.handeye.files import format_pose_file
    from pushgrasp.hardware.handeye.procedure import calibrate_camera
    from pushgrasp.hardware.handeye.solve import MIN_SAMPLE_COUNT, compute_pose_error
    from pushgrasp.hardware.terminal import create_confirmation
    from pushgrasp.storage.results import write_result

    board, cell, is_real = Board(options.square), load_cell(options.cell), options.backend == REAL_BACKEND
    if (pdf_path := options.print_board) is not None:
        write_result(pdf_path.parent, {pdf_path.name: board.render_pdf()})
        print(f"{pdf_path}: print it at 100 %, and check that a square is {1000 * board.square_size:g} mm")
        return
    if not MIN_SAMPLE_COUNT <= options.poses <= MAX_POSE_COUNT:
        raise InputError(f"--poses must be in [{MIN_SAMPLE_COUNT}, {MAX_POSE_COUNT}], got {options.poses}")
    if options.seed < 0:
        raise InputError(f"--seed must not be negative, got {options.seed}")
    mount, confirm = cell.get_mount(options.camera), create_confirmation(options.yes)
    with contextlib.closing(_open_rig(cell, board, options)) as rig:
        path = _get_output_path(mount, options.out, is_real)
        result = calibrate_camera(rig, options.camera, board, options.poses, confirm, options.seed)
    print(result)
    pose = result.mount_from_camera
    if mount.held_at:
        pose = rig.cell.compute_capture_pose(mount.held_at) @ pose
    distance, angle = compute_pose_error(pose, mount.camera.world_from_camera)
    reference = "the cell's previous pose" if is_real else "the simulator's true pose"
    print(f"{1000 * distance:.2f} mm and {math.degrees(angle):.3f}° from {reference}")
    write_result(path.parent, {path.name: format_pose_file(result, mount, is_simulated=not is_real)})
    note = ", marked as simulated: it does not override eye and look_at, and a real robot refuses it"
    print(f"Wrote {path}{'' if is_real else note}")


def _get_output_path(mount: MountedCamera, output_directory: Path | None, is_real: bool) -> Path:
    import glob

    from pushgrasp.cells.calibration_record import read_calibration_record
    from pushgrasp.storage.results import check_output_conflicts

    if output_directory is not None:
        path = output_directory / "pose.json"
    elif mount.pose_file is None:
        raise InputError('the cell names no pose file for this camera: add pose = "FILE.json", or give --out')
    else:
        path = Path(mount.pose_file)
    if not is_real and path.is_file() and not read_calibration_record(path).is_simulated:
        raise InputError(
            f"a simulated calibration does not replace the measured pose in {path}: give another --out"
        )
    if path.suffix.lower() != ".json":
        raise InputError(f"{path}: the pose is written as JSON: name a .json file in the cell, or give --out")
    check_output_conflicts(path.parent, glob.escape(path.name))
    return path


def _open_rig(cell: Cell, board: Board, options: Options) -> Rig:
    from pushgrasp.hardware.handeye.simulation import place_board
    from pushgrasp.hardware.rig import open_real_rig
    from pushgrasp.hardware.simulated import SimulatedRig
    from pushgrasp.perception.sensor import SensorModel
    from pushgrasp.sim.simulator import DEFAULT_BACKEND, open_simulator

    if options.backend == REAL_BACKEND:
        mounts = tuple(replace(mount, depth_correction=None) for mount in cell.mounts)
        return open_real_rig(replace(cell, mounts=mounts))
    simulator = open_simulator(options.backend or DEFAULT_BACKEND, cell, address=options.coppeliasim)
    rig = SimulatedRig(simulator, SensorModel(), options.seed)
    place_board(rig, options.camera, board)
    return rig
