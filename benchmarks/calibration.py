"""The error of `calibrate`, for random camera poses whose initial estimate is off by 20 mm and 2°."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import tyro

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell, MountedCamera
from pushgrasp.hardware.handeye.board import Board
from pushgrasp.hardware.handeye.procedure import calibrate_camera
from pushgrasp.hardware.handeye.simulation import place_board
from pushgrasp.hardware.handeye.solve import compute_pose_error
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.sim.simulator import DEFAULT_BACKEND, open_simulator

ESTIMATE_NOISE = SensorModel(
    calibration_shift=0.02 / math.sqrt(3), calibration_tilt=math.radians(2) / math.sqrt(3)
)


def measure_error(is_wrist_camera: bool, seed: int) -> tuple[float, float]:
    """Return the error of one calibration in millimeters and degrees."""
    rng = np.random.default_rng(seed)
    eye = (
        rng.uniform((0.47, -0.02, 0.48), (0.51, 0.02, 0.52))
        if is_wrist_camera
        else rng.uniform((0.6, -0.3, 0.5), (1, 0.3, 0.8))
    )
    true_camera = Camera.looking_at(eye, (0.5, 0, 0), (-1, 0, 1), focal=615.0)
    mount = replace(
        MountedCamera.from_camera(true_camera), held_at=(0.42, 0.0, 0.33) if is_wrist_camera else None
    )
    cell = Cell(arm="ur5e", mounts=(mount,))
    with contextlib.closing(SimulatedRig(open_simulator(DEFAULT_BACKEND, cell), SensorModel(), seed)) as rig:
        place_board(rig, 1, Board())
        estimate = true_camera.world_from_camera @ ESTIMATE_NOISE.sample_calibration_error(rng)
        rig.cell = replace(cell, mounts=(replace(mount, pose=tuple(estimate.ravel())),))
        pose = calibrate_camera(rig, 1, Board(), 30, lambda _: True, seed).mount_from_camera
        distance, angle = compute_pose_error(
            rig.arm.flange @ pose if is_wrist_camera else pose, true_camera.world_from_camera
        )
    return 1000 * distance, math.degrees(angle)


def main(cameras: int = 10) -> None:
    for name in ("fixed", "wrist"):
        errors = np.array([measure_error(name == "wrist", seed) for seed in range(cameras)])
        (distance, angle), (max_distance, max_angle) = np.median(errors, axis=0), errors.max(axis=0)
        print(
            f"{name}: median {distance:.2f} mm, {angle:.3f}°; worst {max_distance:.2f} mm, {max_angle:.3f}°"
        )


if __name__ == "__main__":
    tyro.cli(main)
