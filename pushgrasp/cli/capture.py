"""`pushgrasp capture`."""

from dataclasses import dataclass, replace
from pathlib import Path

from pushgrasp.cells.option import CellOption
from pushgrasp.core.errors import InputError

OUTPUT_FILES = ("color.png", "depth.png", "intrinsics.json")


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path
    """The output directory for color.png, depth.png and intrinsics.json."""
    bag: Path | None = None
    """A RealSense recording to read instead of a live camera."""
    serial: str | None = None
    """The camera's serial number, if several are connected."""
    size: tuple[int, int] | None = None
    """Width and height of a live image; by default the cell's, or 640 480."""
    cell: CellOption = None
    """The cell whose camera gives the serial number, the size and the depth correction."""
    camera: int = 1
    """The number of the cell's camera, from 1."""


def run(options: Options) -> None:
    import contextlib
    import json

    import cv2

    from pushgrasp.cells.loading import load_cell
    from pushgrasp.hardware.realsense import RealSense, read_recording
    from pushgrasp.hardware.rig import TIMEOUTS
    from pushgrasp.storage.results import check_output_conflicts, write_result

    mount = load_cell(options.cell).get_mount(options.camera)
    check_output_conflicts(options.out, *OUTPUT_FILES)
    if options.bag is not None:
        if options.serial or options.size:
            raise InputError("--serial and --size are for a live camera, not for a --bag")
        frame = read_recording(options.bag)
    else:
        if options.size and not all(0 < side <= 4096 for side in options.size):
            raise InputError(f"--size must be a width and a height of 1 to 4096 pixels, got {options.size}")
        shape = (options.size[1], options.size[0]) if options.size else mount.shape
        if options.serial not in (None, mount.serial):
            mount = replace(mount, serial=options.serial, depth_correction=None)
        # The saved intrinsics are the device's, as `size` may not match the cell's intrinsics file.
        mount = replace(mount, shape=shape, intrinsics_file=None)
        with contextlib.closing(RealSense(mount, TIMEOUTS)) as camera:
            frame = camera.capture_raw_frame()
    images = [cv2.imencode(".png", image)[1].tobytes() for image in (frame.color[..., ::-1], frame.depth)]
    intrinsics = json.dumps(frame.intrinsics, indent=1) + "\n"
    write_result(options.out, dict(zip(OUTPUT_FILES, [*images, intrinsics.encode()], strict=True)))
    height, width = frame.depth.shape
    print(f"{options.out}: {width}×{height}, with depth at {(frame.depth > 0).mean():.0%} of the pixels")
