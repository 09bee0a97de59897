"""Inverse kinematics with mink, which selects an arm's branch and solves its postures across the table."""

import itertools
import math

import mink
import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import InputError
from pushgrasp.core.pose import compute_gripper_pose

_START_COUNT, _MAX_ITERATIONS = 24, 40
_STEP_TOLERANCE, _ERROR_TOLERANCE = 2e-3, 5e-3
_POSTURE_COST = 0.02
_HOME, _RADII, _HEIGHTS = (0.5, 0.35), np.linspace(0.25, 0.85, 5), (0.15, 0.35, 0.55)
"""The flange's distances from the base axis, and its heights, as fractions of the arm's length."""


class PostureSolver:
    """Solves for the flange pointing down at `azimuth`, with its x axis along the world's.

    Args:
        transforms: (J + 1, 4, 4), as `SerialArm.transforms`.
        limits: (J, 2) radians.
        azimuth: Radians from +x toward +y.
    """

    def __init__(self, transforms: np.ndarray, limits: np.ndarray, azimuth: float) -> None:
        spec = mujoco.MjSpec()
        spec.compiler.degree, body = False, spec.worldbody
        for index, transform in enumerate(transforms):
            quaternion = Rotation.from_matrix(transform[:3, :3]).as_quat(scalar_first=True)
            body = body.add_body(
                pos=transform[:3, 3], quat=quaternion, mass=1, inertia=(1, 1, 1), ipos=(0, 0, 0)
            )
            body.explicitinertial = True
            if index < len(limits):
                body.add_joint(range=limits[index])
        body.name = "flange"
        self._configuration = mink.Configuration(model := spec.compile())
        self._flange_task = mink.FrameTask("flange", "body", 1.0, 0.3, lm_damping=1.0)
        # The last joint only turns the flange, so its angle is no reason to bend the others.
        self._posture_task = mink.PostureTask(model, [*[_POSTURE_COST] * (len(limits) - 1), 0.0])
        self._limits, self._azimuth = limits, azimuth
        self._length = float(np.linalg.norm(transforms[2:, :3, 3], axis=1).sum())

    def find_home(self) -> np.ndarray:
        """Return the (J,) posture at mid-reach whose joints are high, near the base axis and mid-range."""
        centers, rng = self._limits.mean(axis=1), np.random.default_rng(0)
        half_ranges = np.minimum(np.ptp(self._limits, axis=1) / 2, math.pi)
        best_score, best_posture = -math.inf, None
        for offsets in rng.uniform(-1, 1, (_START_COUNT, len(centers))):
            if (posture := self._solve(*_HOME, centers + offsets * half_ranges, centers)) is None:
                continue
            x, y, z = self._configuration.data.xanchor.T
            offsets = np.angle(np.exp(1j * (posture - centers)))
            score = np.mean(z - np.hypot(x, y)) / self._length - 0.005 * np.square(offsets[:-1]).sum()
            if score > best_score + 1e-4:
                best_score, best_posture = score, centers + offsets
        if best_posture is None:
            raise InputError(
                f"the flange cannot point down at {_HOME[0] * self._length:.2f} m from the base, at an "
                f"azimuth of {math.degrees(self._azimuth):.0f}°, within the joint limits"
            )
        return best_posture

    def solve_postures(self, home: np.ndarray) -> np.ndarray:
        """Return `home`, and the postures on its branch over a grid of radii and heights, shape (N, J)."""
        postures = (self._solve(*point, home, home) for point in itertools.product(_RADII, _HEIGHTS))
        return np.array([home, *(posture for posture in postures if posture is not None)])

    def _solve(self, radius: float, height: float, start: np.ndarray, bias: np.ndarray) -> np.ndarray | None:
        """Return the joint angles reached from `start` with redundancy resolved toward `bias`, or None."""
        configuration, tasks = self._configuration, (self._flange_task, self._posture_task)
        position = np.array([radius * math.cos(self._azimuth), radius * math.sin(self._azimuth), height])
        self._flange_task.set_target(mink.SE3.from_matrix(compute_gripper_pose(self._length * position, 0.0)))
        self._posture_task.set_target(bias)
        configuration.update(start)
        for _ in range(_MAX_ITERATIONS):
            step = mink.solve_ik(configuration, tasks, 1.0, "daqp", damping=_POSTURE_COST**2)
            configuration.integrate_inplace(step, 1.0)
            if np.abs(step).max() < _STEP_TOLERANCE:
                break
        error = self._flange_task.compute_error(configuration) * self._flange_task.cost
        return configuration.q if np.linalg.norm(error) < _ERROR_TOLERANCE else None
