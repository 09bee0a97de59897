"""Stand-ins for a UR controller, its grippers and a RealSense camera, which the real client libraries drive.

They move and render a simulator. They follow the makers' documents, and were never compared with hardware.
"""

import contextlib
import json
import multiprocessing
import threading
import time
from unittest import mock

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.hardware.drivers import Timeouts
from robot_standin.camera import SoftwareCamera
from robot_standin.server import PORTS, Server

CELL_TEMPLATE = """version = 1
arm = "ur5e"
gripper = {gripper}
discard = [0.15, -0.45]
max_tilt = 45

[workspace]
x = [0.28, 0.72]
y = [-0.22, 0.22]

[[camera]]
eye = [0.62, 0.0, 0.95]
look_at = [0.5, 0.0, 0.0]
focal = 900
pose = "pose.json"

[robot]
address = "{host}"
gripper_address = "{host}:{port}"
speed = 0.25
guarded_speed = 0.05
"""
RG2, ROBOTIQ = '{ preset = "rg2-110", opening = 0.101 }', '"2f85"'
LONG_TIMEOUTS = Timeouts(connection=120, arm=30, gripper=30, frame=30, stall=60)
"""With these, a loaded machine causes no fault."""


def write_cell(directory, host, rg2_port, gripper=RG2, is_calibrated=True, extra_toml=""):
    """Write cell.toml and return its path. `extra_toml` continues the [robot] table."""
    path, port = directory / "cell.toml", PORTS["2f85"] if gripper == ROBOTIQ else rg2_port
    path.write_text(CELL_TEMPLATE.format(host=host, port=port, gripper=gripper) + extra_toml)
    if is_calibrated:
        pose = load_cell(path).cameras[0].world_from_camera
        (directory / "pose.json").write_text(json.dumps({"world_from_camera": pose.tolist()}))
    return path


def run_pick(cell_path, *options, agent="scripted"):
    """Run `pushgrasp pick` on the stand-ins, with the output directory `out` beside `cell_path`."""
    arguments = ["--backend", "real", "--cell", str(cell_path), "--out", str(cell_path.parent / "out")]
    return main(["pick", *arguments, "--agent", agent, "--name", "it", *options])


class StandIn:
    """A `Server` in a separate process, as ur-rtde holds the GIL while it connects."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=Server, args=(child_pipe,), daemon=True)
        self._lock = threading.Lock()
        self._process.start()
        child_pipe.close()
        self.host, self.rg2_port = self._receive_reply()

    def call(self, method_name, *arguments, **options):
        """Call a method of `Server` and return its result."""
        with self._lock:
            self._pipe.send((method_name, arguments, options))
            return self._receive_reply()

    def wait_until(self, predicate, timeout=60):
        """Return the first result of `Server.get_status` that satisfies `predicate`."""
        deadline = time.monotonic() + timeout
        while not predicate(status := self.call("get_status")):
            assert time.monotonic() < deadline, f"the status did not change within {timeout} s"
            time.sleep(0.05)
        return status

    @contextlib.contextmanager
    def serve_cell(
        self,
        directory,
        gripper=RG2,
        is_calibrated=True,
        extra_toml="",
        timeouts=LONG_TIMEOUTS,
        on_fault=lambda: None,
        **options,
    ):
        """Call `Server.reset` with `options`, and yield the cell file's path. The masks are ground truth."""
        path = write_cell(directory, self.host, self.rg2_port, gripper, is_calibrated, extra_toml)
        self.call("reset", cell := load_cell(path), **options)
        self.camera, shutdown = SoftwareCamera(cell.cameras[0]), threading.Event()
        thread = threading.Thread(target=self._stream_frames, args=(shutdown, on_fault))
        thread.start()
        try:
            with (
                mock.patch("pushgrasp.hardware.rig.TIMEOUTS", timeouts),
                mock.patch("pyrealsense2.context", lambda _: self.camera),
                mock.patch("pyrealsense2.pipeline", lambda _: self.camera),
                mock.patch("pushgrasp.perception.segmenter.load_segmenter", lambda _: lambda *_: self.mask),
            ):
                yield path
        finally:
            shutdown.set()
            thread.join()

    def close(self):
        self._pipe.close()
        self._process.join(10)
        self._process.kill()

    def _stream_frames(self, shutdown, on_fault):
        is_fault_reported = False
        while not shutdown.wait(0.03):
            images, fault = self.call("poll_camera")
            if images:
                color, depth, self.mask = images
                self.camera.set_images(color, depth)
            self.camera.publish_frames({"no frames": 0, "no depth": 1}.get(fault, 2))
            if fault and not is_fault_reported:
                is_fault_reported = True
                on_fault()

    def _receive_reply(self):
        assert self._pipe.poll(300), "the stand-in server did not reply within 300 s"
        return self._pipe.recv()
