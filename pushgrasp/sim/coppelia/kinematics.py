"""The stock arm's kinematics, read from its joints, and conversion to and from those of `Kinematics`.

The model has its own joint zeros and directions, link lengths up to a millimeter from the maker's table, and
fingertips that retract as they open. Angles are therefore converted through the fingertip pose.
"""

from dataclasses import replace

import numpy as np

from pushgrasp.core.errors import BackendError
from pushgrasp.core.kinematics import UrKinematics

LENGTH_TOLERANCE, ANGLE_TOLERANCE = 0.005, 0.002
"""The permitted deviation of the model from the maker's table, in meters and radians."""


def wrap_angles(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


class StockKinematics:
    """Built from the joints' (6, 4, 4) world `frames` and the (4, 4) `tool`, at the model's (6,) `angles`.

    The tool's z is the approach axis, and its x the closing axis. Joint 1 must lie on the world's z axis.
    `nominal` is the arm that the model represents.
    """

    def __init__(
        self, frames: np.ndarray, angles: np.ndarray, tool: np.ndarray, nominal: UrKinematics
    ) -> None:
        self._nominal = nominal
        chain = np.concatenate([frames, tool[None]])
        self._links = np.concatenate(
            [frames[:1], _compute_z_rotations(-angles) @ np.linalg.inv(chain[:-1]) @ chain[1:]]
        )
        points, axes = frames[:, :3, 3], frames[:, :3, 2]
        # Each Denavit-Hartenberg z is a joint's axis, directed so that the table's offsets are positive.
        shoulder = _compute_shoulder_axis(frames)
        directions = np.array([(0, 0, 1), shoulder, shoulder, shoulder, points[5] - points[3], tool[:3, 2]])
        self._signs = np.sign(np.einsum("ij,ij->i", axes, directions))
        z = axes * self._signs[:, None]
        link_axes = [_reject_component(points[joint] - points[joint + 1], shoulder) for joint in (1, 2)]
        x = np.array(
            [
                (1, 0, 0),
                np.cross(z[0], z[1]),
                *link_axes,
                np.cross(z[3], z[4]),
                np.cross(z[5], z[4]),
                tool[:3, 0],
            ]
        )
        sines, cosines = (
            np.einsum("ij,ij->i", np.cross(x[:-1], x[1:]), z),
            np.einsum("ij,ij->i", x[:-1], x[1:]),
        )
        self._zeros = angles - self._signs * np.arctan2(sines, cosines)
        self._extension = float((tool[:3, 3] - points[4]) @ z[5]) - nominal.model.d[5]
        """The distance from a nominal flange to the tool's origin."""
        self._validate_geometry()

    def convert_to_stock(self, joints: np.ndarray, reach: float) -> np.ndarray:
        """Return the model's angles for nominal `joints`, with fingertips `reach` from the tool's origin."""
        flange = self._nominal.compute_link_frames(joints)[6]
        (tip, yaw), approach = self._nominal.compute_tip_from_flange(flange), flange[:3, 2]
        equivalent = replace(self._nominal, tool_length=self._extension + reach)
        error = (
            self._compute_tip_pose(
                self._signs * equivalent.solve_joints(tip, yaw, approach) + self._zeros, reach
            )[0]
            - tip
        )
        return wrap_angles(self._signs * equivalent.solve_joints(tip - error, yaw, approach) + self._zeros)

    def convert_from_stock(self, angles: np.ndarray, reach: float) -> np.ndarray:
        return self._nominal.solve_joints(*self._compute_tip_pose(angles, reach))

    def _compute_tool_pose(self, angles: np.ndarray) -> np.ndarray:
        frame = self._links[0]
        for link in _compute_z_rotations(angles) @ self._links[1:]:
            frame = frame @ link
        return frame

    def _compute_tip_pose(self, angles: np.ndarray, reach: float) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the fingertip position, the closing yaw and the approach at the model's `angles`."""
        tool = self._compute_tool_pose(angles)
        return tool[:3, 3] + reach * tool[:3, 2], np.arctan2(tool[1, 0], tool[0, 0]), tool[:3, 2]

    def _validate_geometry(self) -> None:
        for joints in (self._nominal.park_joints, np.zeros(6), np.arange(1.0, 7.0)):
            expected, actual = (
                self._nominal.compute_link_frames(joints)[6],
                self._compute_tool_pose(self._signs * joints + self._zeros),
            )
            distance = np.linalg.norm(expected[:3, 3] + self._extension * expected[:3, 2] - actual[:3, 3])
            angle = np.abs(expected[:3, :3] - actual[:3, :3]).max()
            if not (distance < LENGTH_TOLERANCE and angle < ANGLE_TOLERANCE):
                raise BackendError(
                    f"CoppeliaSim's UR5.ttm with RG2.ttm does not move as a {self._nominal.model.name} "
                    f"with a centered gripper does: its tool is {1000 * distance:.1f} mm and "
                    f"{np.degrees(angle):.2f}° off"
                )


def compute_wrist_shifts(frames: np.ndarray, extensions: np.ndarray) -> np.ndarray:
    """Return the (2, 3) world shifts of the last two joints that lengthen d4 and d5 by (2,) `extensions`."""
    wrist_axis = frames[4, :3, 2] * np.sign(frames[4, :3, 2] @ (frames[5, :3, 3] - frames[3, :3, 3]))
    return extensions[:, None] * [_compute_shoulder_axis(frames), wrist_axis]


def _compute_shoulder_axis(frames: np.ndarray) -> np.ndarray:
    """Return the shoulder's axis, directed toward the side to which the wrist is offset."""
    return frames[1, :3, 2] * np.sign(frames[1, :3, 2] @ (frames[4, :3, 3] - frames[0, :3, 3]))


def _reject_component(vector: np.ndarray, axis: np.ndarray) -> np.ndarray:
    return vector - (vector @ axis) * axis


def _compute_z_rotations(angles: np.ndarray) -> np.ndarray:
    """Return the (N, 4, 4) rotations by `angles` about z."""
    rotations = np.tile(np.eye(4), (len(angles), 1, 1))
    rotations[:, 0, 0] = rotations[:, 1, 1] = np.cos(angles)
    rotations[:, 1, 0], rotations[:, 0, 1] = np.sin(angles), -np.sin(angles)
    return rotations
