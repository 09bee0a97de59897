"""Compiled forward kinematics of a `SerialArm`, and Newton's method from a nearby configuration.

A decision checks thousands of poses and a move has one for each physics step, which is too many for a
quadratic program each. `transforms` is `SerialArm.transforms` throughout. Arrays are copied in
loops, as each slice assignment takes numba seconds to compile.
"""

import math

import numba
import numpy as np

TOLERANCE = 1e-7
"""The norm of the flange's error, in meters and radians, at which a pose is solved."""
MAX_ITERATIONS = 24
MAX_JOINT_STEP = 0.3
"""The largest change of a joint in one iteration, in radians. It keeps the solution on its seed's branch."""
MIN_JOINT_HEIGHT = 0.04
"""The height above the table that the joints after the shoulder must keep, in meters."""
_DAMPING = 1e-9


@numba.njit(cache=True)
def compute_link_frames(joints: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """Return the (N, J + 1, 4, 4) world poses of the link frames at (N, J) `joints`."""
    frames = np.empty((len(joints), len(transforms), 4, 4))
    for sample in range(len(joints)):
        _update_frames(joints[sample], transforms, frames[sample])
    return frames


@numba.njit(cache=True)
def compute_manipulability(joints: np.ndarray, transforms: np.ndarray) -> float:
    """Return Yoshikawa's measure at (J,) `joints`, which is 0 at a singularity."""
    frames, jacobian = np.empty((len(transforms), 4, 4)), np.empty((6, len(joints)))
    _update_frames(joints, transforms, frames)
    _update_jacobian(frames, jacobian)
    return _factorize(jacobian, np.empty((6, 6)))


@numba.njit(cache=True)
def track_paths(
    flanges: np.ndarray, seeds: np.ndarray, transforms: np.ndarray, limits: np.ndarray, threshold: float
) -> np.ndarray:
    """Return the (N, T, J) joint angles along N paths of (N, T, 4, 4) flange poses.

    A path starts from its row of the (N, J) `seeds`, and each later pose from the previous solution. It is
    NaN from the first pose that has no solution within the (J, 2) `limits`, or whose manipulability is below
    `threshold`.
    """
    paths = np.full((*flanges.shape[:2], len(limits)), np.nan)
    frames, jacobian = np.empty((len(transforms), 4, 4)), np.empty((6, len(limits)))
    factor, error, weights, step = np.empty((6, 6)), np.empty(6), np.empty(6), np.empty(len(limits))
    joints = np.empty(len(limits))
    for path in range(len(flanges)):
        for joint in range(len(joints)):
            joints[joint] = min(max(seeds[path, joint], limits[joint, 0]), limits[joint, 1])
        _update_frames(joints, transforms, frames)
        for sample in range(flanges.shape[1]):
            is_valid = False
            for _ in range(MAX_ITERATIONS):
                _update_jacobian(frames, jacobian)
                if _update_error(frames[-1], flanges[path, sample], error) < TOLERANCE:
                    is_valid = _factorize(jacobian, factor) >= threshold
                    break
                _step_joints(joints, limits, jacobian, error, factor, weights, step)
                _update_frames(joints, transforms, frames)
            for link in range(2, len(frames)):
                is_valid &= frames[link, 2, 3] >= MIN_JOINT_HEIGHT
            if not is_valid:
                break
            for joint in range(len(joints)):
                paths[path, sample, joint] = joints[joint]
    return paths


@numba.njit(cache=True)
def _update_frames(joints: np.ndarray, transforms: np.ndarray, frames: np.ndarray) -> None:
    for row in range(4):
        for column in range(4):
            frames[0, row, column] = transforms[0, row, column]
    for joint in range(len(joints)):
        cos, sin, child = math.cos(joints[joint]), math.sin(joints[joint]), joint + 1
        for row in range(4):
            x, y, z = frames[joint, row, 0], frames[joint, row, 1], frames[joint, row, 2]
            x, y = x * cos + y * sin, y * cos - x * sin
            for column in range(4):
                frames[child, row, column] = (
                    x * transforms[child, 0, column]
                    + y * transforms[child, 1, column]
                    + z * transforms[child, 2, column]
                )
            frames[child, row, 3] += frames[joint, row, 3]


@numba.njit(cache=True)
def _update_jacobian(frames: np.ndarray, jacobian: np.ndarray) -> None:
    """Write the flange's linear and angular world velocity per joint velocity, shape (6, J)."""
    for joint in range(len(frames) - 1):
        for row in range(3):
            second, third = (row + 1) % 3, (row + 2) % 3
            jacobian[row, joint] = frames[joint, second, 2] * (
                frames[-1, third, 3] - frames[joint, third, 3]
            ) - frames[joint, third, 2] * (frames[-1, second, 3] - frames[joint, second, 3])
            jacobian[3 + row, joint] = frames[joint, row, 2]


@numba.njit(cache=True)
def _update_error(pose: np.ndarray, goal: np.ndarray, error: np.ndarray) -> float:
    """Write the world translation and rotation vector from `pose` to `goal`, and return their norm."""
    trace = squared_distance = squared_sine = 0.0
    for row in range(3):
        second, third, sine = (row + 1) % 3, (row + 2) % 3, 0.0
        for column in range(3):
            trace += pose[row, column] * goal[row, column]
            sine += (
                pose[second, column] * goal[third, column] - pose[third, column] * goal[second, column]
            ) / 2
        error[row], error[3 + row] = goal[row, 3] - pose[row, 3], sine
        squared_distance += error[row] ** 2
        squared_sine += sine**2
    angle = math.atan2(math.sqrt(squared_sine), (trace - 1) / 2)
    for row in range(3, 6):
        error[row] *= angle / max(math.sqrt(squared_sine), 1e-300)
    return math.sqrt(squared_distance + angle**2)


@numba.njit(cache=True)
def _factorize(jacobian: np.ndarray, factor: np.ndarray) -> float:
    """Write the lower Cholesky factor of the damped J Jᵀ, and return its determinant."""
    determinant = 1.0
    for row in range(6):
        for column in range(row + 1):
            value = 0.0
            for joint in range(jacobian.shape[1]):
                value += jacobian[row, joint] * jacobian[column, joint]
            for index in range(column):
                value -= factor[row, index] * factor[column, index]
            if column < row:
                factor[row, column] = value / factor[column, column]
            else:
                factor[row, row] = math.sqrt(max(value, 0.0) + _DAMPING)
        determinant *= factor[row, row]
    return determinant


@numba.njit(cache=True)
def _step_joints(
    joints: np.ndarray,
    limits: np.ndarray,
    jacobian: np.ndarray,
    error: np.ndarray,
    factor: np.ndarray,
    weights: np.ndarray,
    step: np.ndarray,
) -> None:
    """Add the minimum-norm step that cancels `error`, without the joints that it would push past a limit."""
    needs_solving, largest_step = True, 0.0
    while needs_solving:
        _factorize(jacobian, factor)
        for row in range(6):
            weights[row] = error[row]
            for index in range(row):
                weights[row] -= factor[row, index] * weights[index]
            weights[row] /= factor[row, row]
        for row in range(5, -1, -1):
            for index in range(row + 1, 6):
                weights[row] -= factor[index, row] * weights[index]
            weights[row] /= factor[row, row]
        needs_solving, largest_step = False, MAX_JOINT_STEP
        for joint in range(len(joints)):
            step[joint] = 0.0
            for row in range(6):
                step[joint] += jacobian[row, joint] * weights[row]
            largest_step = max(largest_step, abs(step[joint]))
            if (step[joint] < 0 and joints[joint] <= limits[joint, 0]) or (
                step[joint] > 0 and joints[joint] >= limits[joint, 1]
            ):
                needs_solving = True
                for row in range(6):
                    jacobian[row, joint] = 0.0
    for joint in range(len(joints)):
        angle = joints[joint] + step[joint] * MAX_JOINT_STEP / largest_step
        joints[joint] = min(max(angle, limits[joint, 0]), limits[joint, 1])
