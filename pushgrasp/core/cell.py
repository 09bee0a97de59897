"""The robot cell. Lengths are meters in the robot's base frame, and the table is at z = 0."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.action import PRIMITIVES, REMOVE, Point, Primitive
from pushgrasp.core.arms import ArmName, SerialArm
from pushgrasp.core.camera import Camera, create_standard_cameras
from pushgrasp.core.depth_correction import DepthCorrection
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import GRIPPERS, Gripper
from pushgrasp.core.pose import MAX_TILT, compute_gripper_pose
from pushgrasp.core.workspace import Workspace

_COUPLED_2F85_BODY_LENGTH = 0.1139
"""Meters from the flange to a 2F-85's fingers: an 11 mm coupling and a 162.9 mm gripper, less 60 mm."""


@dataclass(frozen=True)
class Fixture:
    """A static axis-aligned box, such as a bin's wall, between the (x, y, z) corners `min` and `max`."""

    min: Point
    max: Point

    def __post_init__(self) -> None:
        for name in ("min", "max"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        sides = [high - low for low, high in zip(self.min, self.max, strict=False)]
        if len(self.min) != 3 or len(self.max) != 3 or not all(0 < side < math.inf for side in sides):
            raise InputError(f"min must be below max in x, y and z, got min={self.min} and max={self.max}")

    def footprint_contains(self, xy: ArrayLike, margin: float = 0.0) -> np.ndarray:
        """Return whether each (..., 2) point `xy` is in the box's footprint, expanded by `margin`."""
        low, high = np.subtract(self.min[:2], margin), np.add(self.max[:2], margin)
        return np.all((np.asarray(xy) >= low) & (np.asarray(xy) <= high), axis=-1)


@dataclass(frozen=True)
class MountedCamera:
    """A `Camera` stored as tuples, so that a cell can be compared, hashed and serialized."""

    intrinsics: tuple[float, ...]
    """The 3×3 matrix, in row-major order."""
    pose: tuple[float, ...]
    """The 4×4 camera-to-world matrix, in row-major order."""
    shape: tuple[int, int] = (480, 640)
    """(rows, columns)."""
    held_at: Point | None = None
    """For a wrist camera, the fingertip position during a capture. `pose` is the camera's pose there."""
    serial: str | None = field(default=None, compare=False)
    """The RealSense serial number, which is required if several cameras are connected."""
    intrinsics_file: str | None = field(default=None, compare=False)
    """A file of intrinsics and distortion. Without it, a live camera's factory intrinsics are used."""
    pose_file: str | None = field(default=None, compare=False)
    """The file that `calibrate` writes, which may not exist yet."""
    calibrated: bool = field(default=False, compare=False)
    """Whether `pose` was measured: it comes from `pose_file`, which no simulated calibration wrote."""
    depth_correction: DepthCorrection | None = field(default=None, compare=False)
    """The correction of a real camera's depth, from `pose_file`."""

    @classmethod
    def from_camera(cls, camera: Camera) -> MountedCamera:
        matrices = (camera.intrinsics, camera.world_from_camera)
        intrinsics, pose = (tuple(np.ravel(matrix).astype(float).tolist()) for matrix in matrices)
        return cls(intrinsics, pose, camera.shape)

    @property
    def camera(self) -> Camera:
        return Camera(np.reshape(self.intrinsics, (3, 3)), np.reshape(self.pose, (4, 4)), self.shape)


@dataclass(frozen=True)
class RealRobot:
    """The addresses, motion limits and gripper mounting of a real arm."""

    address: str
    """The UR controller's host name or IP address. There is no default."""
    gripper: Literal["rg2", "2f85"] | None = None
    """The gripper's driver. A cell file that names an RG2 or 2F-85 preset need not give it."""
    gripper_address: str | None = None
    """HOST or HOST:PORT of an RG2's Compute Box. A 2F-85 is served by the controller."""
    speed: float = 0.10
    """m/s of the fingertips in free space."""
    guarded_speed: float = 0.02
    """m/s of the fingertips wherever contact is possible."""
    push_force: float = 30.0
    """Newtons at which a push stops."""
    base_height: float = 0.0
    """Meters from the table up to the arm's mounting face, as with a base plate."""
    park: Point | None = None
    """The fingertip position while fixed cameras capture; by default 90° from the workspace."""
    coupling_length: float | None = None
    """Meters between the flange and the gripper's body. `Cell.coupling_length` resolves the default."""
    mounting_angle: float = 0.0
    """Degrees about the flange's z axis, from its x axis to the closing axis."""


@dataclass(frozen=True)
class Cell:
    """The arm, gripper, workspace, cameras, fixtures and discard position. The defaults are the paper's."""

    name: str = field(default="paper", compare=False)
    """A built-in cell's name, or the path of the file."""
    arm: ArmName | SerialArm = "ur5"
    gripper: Gripper = GRIPPERS["rg2"]
    workspace: Workspace = field(default_factory=Workspace)
    mounts: tuple[MountedCamera, ...] = tuple(
        map(MountedCamera.from_camera, create_standard_cameras(Workspace()))
    )
    fixtures: tuple[Fixture, ...] = ()
    discard: tuple[float, float] | None = None
    """The (x, y) at which removed objects are released. Without it, nothing can be removed."""
    robot: RealRobot | None = field(default=None, compare=False)
    """Only for the `real` back end."""
    max_tilt: float = 0.0
    """The largest angle from vertical, in degrees, by which a policy may tilt the gripper."""

    def __post_init__(self) -> None:
        if not 0 <= self.max_tilt <= MAX_TILT:
            raise InputError(f"max_tilt must be in [0, {MAX_TILT:g}] degrees, got {self.max_tilt}")

    @property
    def cameras(self) -> tuple[Camera, ...]:
        return tuple(mount.camera for mount in self.mounts)

    def get_mount(self, number: int) -> MountedCamera:
        """Return the camera with the one-based `number`."""
        if not 1 <= number <= len(self.mounts):
            raise InputError(f"{self.name}: camera must be in [1, {len(self.mounts)}], got {number}")
        return self.mounts[number - 1]

    def get_robot(self) -> RealRobot:
        """Return `robot`, or raise `InputError` if the cell has none."""
        if self.robot is None:
            raise InputError(
                f"{self.name}: this cell names no robot, and there is no default address: "
                "give --cell a file with an address under [robot]"
            )
        return self.robot

    def require_ur_arm(self, consumer: str) -> None:
        """Raise `InputError` if the arm comes from a model file. `consumer` names what needs a UR arm."""
        if isinstance(self.arm, SerialArm):
            raise InputError(
                f"{self.name}: arm: {consumer} supports only the UR arms, got {self.arm.name}; "
                "an arm from a model file runs with --backend mujoco"
            )

    @property
    def coupling_length(self) -> float:
        """Meters between the flange and the gripper's body; 0 in a cell without a `robot`.

        A 2F-85 cannot be mounted without its coupling, so the default is the part of that coupling that
        `gripper.body_length` does not already include.
        """
        if self.robot is None:
            return 0.0
        if self.robot.coupling_length is not None:
            return self.robot.coupling_length
        is_2f85 = self.robot.gripper == "2f85"
        return max(_COUPLED_2F85_BODY_LENGTH - self.gripper.body_length, 0.0) if is_2f85 else 0.0

    @property
    def tool_length(self) -> float:
        """Meters from the flange to the closed fingertips, including the coupling."""
        return self.coupling_length + self.gripper.length

    @property
    def flange_from_tip(self) -> np.ndarray:
        """The (4, 4) pose of the closed fingertips in the flange frame, with x along the closing axis."""
        angle = math.radians(self.robot.mounting_angle) if self.robot else 0.0
        cos, sin = math.cos(angle), math.sin(angle)
        return np.array([[cos, -sin, 0, 0], [sin, cos, 0, 0], [0, 0, 1, self.tool_length], [0, 0, 0, 1]])

    def compute_flange_pose(self, tip_pose: np.ndarray) -> np.ndarray:
        """Return the (..., 4, 4) flange pose that puts the closed fingertips at `tip_pose`."""
        return tip_pose @ np.linalg.inv(self.flange_from_tip)

    def compute_tip_pose(self, flange_pose: np.ndarray) -> np.ndarray:
        """Return the (..., 4, 4) pose of the closed fingertips, as `Action.pose`, at `flange_pose`."""
        return flange_pose @ self.flange_from_tip

    def compute_capture_pose(self, held_at: Point) -> np.ndarray:
        """Return the (4, 4) flange pose at which a wrist camera with this `held_at` captures its images."""
        return self.compute_flange_pose(compute_gripper_pose(held_at, 0.0))

    def compute_camera_pose(self, mount: MountedCamera, flange_pose: np.ndarray) -> np.ndarray:
        """Return the (4, 4) world-from-camera pose of `get_mount`. A fixed camera ignores `flange_pose`."""
        pose = np.reshape(mount.pose, (4, 4))
        if mount.held_at is None:
            return pose
        return flange_pose @ np.linalg.inv(self.compute_capture_pose(mount.held_at)) @ pose

    @property
    def primitives(self) -> tuple[Primitive, ...]:
        """Push and grasp, and remove if the cell has a discard position."""
        return PRIMITIVES if self.discard else PRIMITIVES[:REMOVE]


def create_bin_walls(
    low: ArrayLike, high: ArrayLike, height: float, thickness: float = 0.01
) -> tuple[Fixture, ...]:
    """Return the four walls of a bin whose interior spans the (x, y) corners `low` to `high`."""
    (left, near), (right, far) = np.asarray(low, float), np.asarray(high, float)
    return (
        Fixture((left - thickness, near - thickness, 0), (right + thickness, near, height)),
        Fixture((left - thickness, far, 0), (right + thickness, far + thickness, height)),
        Fixture((left - thickness, near, 0), (left, far, height)),
        Fixture((right, near, 0), (right + thickness, far, height)),
    )


PAPER = Cell()
