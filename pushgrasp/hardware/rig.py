"""The devices of one cell, and the functions that connect to the real ones."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from pushgrasp.core.cell import Cell, MountedCamera
from pushgrasp.core.errors import InputError
from pushgrasp.hardware.drivers import ArmDriver, CameraDriver, GripperDriver, Timeouts
from pushgrasp.hardware.grippers import Rg2, Robotiq
from pushgrasp.hardware.realsense import RealSense
from pushgrasp.hardware.ur import UrArm

TIMEOUTS = Timeouts()


@dataclass(eq=False)
class Rig:
    """The devices of one cell; `cameras` are in the order of `cell.mounts`."""

    cell: Cell
    arm: ArmDriver
    gripper: GripperDriver
    cameras: Sequence[CameraDriver]
    resources: ExitStack = field(default_factory=ExitStack)
    """The resources that are closed with the rig."""

    def close(self) -> None:
        self.arm.close()
        self.resources.close()


def open_arm(cell: Cell) -> UrArm:
    return UrArm(cell, TIMEOUTS)


def open_gripper(cell: Cell, activate: bool = False) -> GripperDriver:
    """Connect to the cell's gripper. `activate` first activates a 2F-85, which opens and closes it."""
    robot = cell.get_robot()
    if robot.gripper == "2f85":
        return Robotiq(robot.gripper_address or robot.address, cell.gripper, TIMEOUTS, activate)
    if robot.gripper is None:
        raise InputError(f'{cell.name}: robot.gripper: is missing; there are drivers for "rg2" and "2f85"')
    if robot.gripper_address is None:
        raise InputError(f"{cell.name}: robot.gripper_address: is missing; give the RG2's Compute Box")
    return Rg2(robot.gripper_address, cell.gripper, TIMEOUTS)


def open_camera(cell: Cell, mount: MountedCamera) -> RealSense:
    serials = [other.serial for other in cell.mounts]
    if len(serials) > 1 and (None in serials or len(set(serials)) < len(serials)):
        raise InputError(f"{cell.name}: camera.serial: each of several cameras needs its own, got {serials}")
    return RealSense(mount, TIMEOUTS)


def open_real_rig(cell: Cell) -> Rig:
    """Connect to the cell's arm, gripper and cameras. Nothing moves."""
    with ExitStack() as stack:
        arm = stack.enter_context(closing(open_arm(cell)))
        gripper = stack.enter_context(closing(open_gripper(cell)))
        cameras = [stack.enter_context(closing(open_camera(cell, mount))) for mount in cell.mounts]
        return Rig(cell, arm, gripper, cameras, stack.pop_all())
