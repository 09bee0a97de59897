"""A `RealTask` on a simulated rig, and a stand-in for the text model."""

import contextlib

import numpy as np
from blocks import create_block
from scipy.ndimage import binary_opening

from pushgrasp.envs.real import RealTask
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Limits
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator


@contextlib.contextmanager
def open_task(cell, *bodies, shield=None):
    """Yield the task, its rig and its simulator. The target is the first of `bodies`, or of two cubes."""
    simulator = open_simulator("mujoco", cell)
    Robot(simulator).load(Scene("test", bodies or (create_block(x=0.45), create_block(x=0.6, y=0.08))))
    with contextlib.closing(SimulatedRig(simulator)) as rig:
        task = RealTask(rig, shield)
        task.reset(
            task.capture_frames(),
            lambda _: [camera.last_frame.objects == 0 for camera in rig.cameras],
            Limits(3),
        )
        yield task, rig, simulator


def patch_text_tracker(monkeypatch, height_by_text):
    """Replace `TextTracker` with one that masks the level surface at the height that a text maps to."""

    class HeightTracker:
        ties = ()

        def __init__(self, text, _workspace):
            self._height = height_by_text[text]

        def update(self, frames):
            return [self._compute_mask(frame) for frame in frames]

        def _compute_mask(self, frame):
            rows, columns = np.indices(frame.depth.shape)
            pose = frame.camera.world_from_camera
            u, v, offset = pose[2, :3] @ np.linalg.inv(frame.camera.intrinsics)
            heights = (u * columns + v * rows + offset) * frame.depth + pose[2, 3]
            is_level = np.abs(heights - self._height) < 0.002
            return binary_opening(is_level, np.ones((7, 7)))

    monkeypatch.setattr("pushgrasp.perception.text_tracking.TextTracker", HeightTracker)
