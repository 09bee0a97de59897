"""Compiled forward kinematics of a UR arm, apart from `core.kinematics` as numba is slow to import."""

import math

import numba
import numpy as np

_ALPHA = np.array([math.pi / 2, 0.0, 0.0, math.pi / 2, -math.pi / 2, 0.0])
_COS_ALPHA, _SIN_ALPHA = np.cos(_ALPHA), np.sin(_ALPHA)


@numba.njit(cache=True)
def compute_link_frames(joints: np.ndarray, d: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Return the (N, 7, 4, 4) world poses of the base and the six DH frames at (N, 6) `joints`.

    `d` and `a` are the six DH offsets and lengths.
    """
    frames = np.zeros((len(joints), 7, 4, 4))
    for sample in range(len(joints)):
        for axis in range(4):
            frames[sample, 0, axis, axis] = 1.0
        for joint in range(6):
            cos, sin = math.cos(joints[sample, joint]), math.sin(joints[sample, joint])
            cos_alpha, sin_alpha = _COS_ALPHA[joint], _SIN_ALPHA[joint]
            parent, child = frames[sample, joint], frames[sample, joint + 1]
            for row in range(3):
                x, y, z = parent[row, 0], parent[row, 1], parent[row, 2]
                child[row, 0], rotated_y = x * cos + y * sin, y * cos - x * sin
                child[row, 1] = rotated_y * cos_alpha + z * sin_alpha
                child[row, 2] = z * cos_alpha - rotated_y * sin_alpha
                child[row, 3] = child[row, 0] * a[joint] + z * d[joint] + parent[row, 3]
            child[3, 3] = 1.0
    return frames
