"""Estimate a camera's pose and depth correction from detections of a board.

A fixed and a wrist camera are the same problem. The camera is fixed in one frame, its mount: the world or the
flange. The board is fixed in the other frame, its holder. The arm measures the holder's pose in the mount.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from pushgrasp.core.depth_correction import DepthCorrection
from pushgrasp.core.errors import PushGraspError
from pushgrasp.hardware.handeye.board import BoardDetection

MIN_SAMPLE_COUNT = 10
MAX_REPROJECTION_ERROR, MAX_SCALE_ERROR = 0.0015, 0.02
MAX_SPLIT_DISTANCE, MAX_SPLIT_ANGLE = 0.004, math.radians(0.4)
MIN_DEPTH_COVERAGE = 0.5
"""The fraction of the detected corners that must have a valid depth."""
MAX_DEPTH_BIAS, MAX_DEPTH_RESIDUAL = 0.05, 0.005
"""The median error of the depth as a fraction of it, before and after the correction."""


class CalibrationSample(NamedTuple):
    mount_from_holder: np.ndarray
    detection: BoardDetection


class CalibrationResult(NamedTuple):
    mount_from_camera: np.ndarray
    sample_count: int
    reprojection_error: float
    """The RMS distance in meters between each corner, as the arm locates it, and its pixel's ray."""
    board_scale: float
    """The board's size as the arm measures it, divided by its nominal size."""
    split_distance: float
    """Meters between the poses that the odd and the even samples give separately."""
    split_angle: float
    """Radians between those two poses."""
    depth_correction: DepthCorrection
    depth_bias: float
    """The median absolute error of the uncorrected depth at the corners, in meters."""
    depth_residual: float
    """The same error after `depth_correction`."""

    def __str__(self) -> str:
        return (
            f"{self.sample_count} views, error {1000 * self.reprojection_error:.2f} mm; odd against even "
            f"views {1000 * self.split_distance:.2f} mm and {math.degrees(self.split_angle):.3f}°; "
            f"board scale {self.board_scale:.4f}; depth error {1000 * self.depth_bias:.1f} mm, "
            f"corrected to {1000 * self.depth_residual:.1f} mm"
        )


class _PoseEstimate(NamedTuple):
    mount_from_camera: np.ndarray
    board_scale: float
    reprojection_error: float
    points: np.ndarray
    """(N, 3) corners of all samples in the camera frame, as the arm locates them."""


def solve_calibration(samples: Sequence[CalibrationSample], intrinsics: np.ndarray) -> CalibrationResult:
    """Return the calibration for the 3×3 `intrinsics`. Raise `PushGraspError` if it is unreliable."""
    if len(samples) < MIN_SAMPLE_COUNT:
        raise PushGraspError(
            f"the board was detected in {len(samples)} views, and {MIN_SAMPLE_COUNT} are required: "
            "start with it closer to the camera, facing it, and well lit"
        )
    pose, scale, error, points = _estimate_pose(samples, intrinsics)
    distance, angle = compute_pose_error(
        *(_estimate_pose(samples[start::2], intrinsics).mount_from_camera for start in (0, 1))
    )
    if not (error <= MAX_REPROJECTION_ERROR and distance <= MAX_SPLIT_DISTANCE and angle <= MAX_SPLIT_ANGLE):
        raise PushGraspError(
            f"the fit is poor, so no pose was written (error {1000 * error:.2f} mm; odd against even views "
            f"{1000 * distance:.2f} mm and {math.degrees(angle):.3f}°). Check that the board is flat, that "
            "neither it nor the camera can slip, the intrinsics, and that a wrist camera has held_at"
        )
    if abs(scale - 1) > MAX_SCALE_ERROR:
        raise PushGraspError(
            f"the board's squares measure {scale:.1%} of their nominal size, so no pose was written: "
            "measure them on the print, and pass --square"
        )
    depths = np.concatenate([sample.detection.depths for sample in samples])
    return CalibrationResult(pose, len(samples), error, scale, distance, angle, *fit_depth(points, depths))


def fit_depth(points: np.ndarray, depths: np.ndarray) -> tuple[DepthCorrection, float, float]:
    """Fit the correction from the (N,) measured `depths` to the z of the (N, 3) camera-frame `points`.

    Return it with the median absolute depth error before and after it, in meters.
    """
    is_valid = np.isfinite(depths)
    if is_valid.mean() < MIN_DEPTH_COVERAGE:
        raise PushGraspError(
            f"only {is_valid.mean():.0%} of the board's corners have a depth, so no pose was written: "
            "use matte paper, and start with the board beyond the camera's minimum range"
        )
    (x, y), true_depths = (points[is_valid, :2] / points[is_valid, 2:]).T, points[is_valid, 2]
    measured = depths[is_valid]

    def compute_residuals(terms: np.ndarray) -> np.ndarray:
        return np.asarray(measured * DepthCorrection(*terms).compute_factor(x, y, measured) - true_depths)

    # The convex loss finds the basin, and the Cauchy loss then removes the bias that outliers leave.
    terms = np.array(astuple(DepthCorrection()))
    for loss in ("soft_l1", "cauchy"):
        terms = least_squares(compute_residuals, terms, loss=loss, f_scale=0.002).x
    bias, residual = (float(np.median(np.abs(e))) for e in (measured - true_depths, compute_residuals(terms)))
    distance = np.median(true_depths)
    if bias > MAX_DEPTH_BIAS * distance or residual > MAX_DEPTH_RESIDUAL * distance:
        raise PushGraspError(
            f"the depth is {1000 * bias:.1f} mm off the board at {distance:.2f} m, and {1000 * residual:.1f} "
            "mm after a correction, so no pose was written: run the camera's own depth calibration"
        )
    return DepthCorrection(*terms.tolist()), bias, residual


def compute_pose_error(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Return the distance in meters and the angle in radians between two (4, 4) poses."""
    angle = Rotation.from_matrix(first[:3, :3].T @ second[:3, :3]).magnitude()
    return math.dist(first[:3, 3], second[:3, 3]), float(angle)


def _estimate_pose(samples: Sequence[CalibrationSample], intrinsics: np.ndarray) -> _PoseEstimate:
    """Solve with OpenCV's closed form, and refine by minimizing the reprojection error."""
    holder_from_mount = np.linalg.inv([sample.mount_from_holder for sample in samples])
    camera_from_board = np.array([sample.detection.camera_from_board for sample in samples])
    mount_from_camera = np.eye(4)
    mount_from_camera[:3, :3], mount_from_camera[:3, 3:] = cv2.calibrateHandEye(
        *_split_poses(holder_from_mount), *_split_poses(camera_from_board), method=cv2.CALIB_HAND_EYE_PARK
    )
    if not np.isfinite(mount_from_camera).all() or np.linalg.det(mount_from_camera) < 0.5:
        raise PushGraspError("the fit is poor, so no pose was written: the board did not move with the arm")
    holder_from_board = holder_from_mount[0] @ mount_from_camera @ camera_from_board[0]
    holder_poses = np.concatenate([[pose] * len(detection.points) for pose, detection in samples])
    board_points = np.concatenate([sample.detection.points for sample in samples])
    pixels = np.concatenate([sample.detection.pixels for sample in samples])

    def locate_corners(parameters: np.ndarray) -> np.ndarray:
        """`parameters` holds the increments of the camera's pose, the board's pose and the board's scale."""
        camera_pose = mount_from_camera @ _compose_pose(parameters[:6])
        board_pose = holder_from_board @ _compose_pose(parameters[6:12])
        poses = np.linalg.inv(camera_pose) @ holder_poses @ board_pose
        return np.matvec(poses[:, :3, :3], board_points * (1 + parameters[12])) + poses[:, :3, 3]

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        projected = locate_corners(parameters) @ intrinsics.T
        return (projected[:, :2] / projected[:, 2:] - pixels).ravel()

    solution = least_squares(
        compute_residuals, np.zeros(13), loss="soft_l1", f_scale=0.5, x_scale="jac", max_nfev=50
    )
    points = locate_corners(solution.x)
    errors = solution.fun.reshape(-1, 2) * points[:, 2:] / intrinsics[[0, 1], [0, 1]]
    rms_error = math.sqrt((errors**2).sum(axis=1).mean())
    pose = mount_from_camera @ _compose_pose(solution.x[:6])
    return _PoseEstimate(pose, 1 + float(solution.x[12]), rms_error, points)


def _split_poses(poses: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the rotations and the translations of (N, 4, 4) poses."""
    return list(poses[:, :3, :3].copy()), list(poses[:, :3, 3:].copy())


def _compose_pose(vector: np.ndarray) -> np.ndarray:
    """Return the (4, 4) pose of a (6,) rotation vector and translation."""
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(vector[:3]).as_matrix(), vector[3:]
    return pose
