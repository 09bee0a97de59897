"""The driver protocols of an arm, a gripper and a camera, real or simulated.

A device that fails or times out raises a `BackendError` that names the cause.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from pushgrasp.core.errors import BackendError

if TYPE_CHECKING:
    from pushgrasp.perception.lens import Lens


class Timeouts(NamedTuple):
    """Seconds to wait for each device."""

    connection: float = 8.0
    arm: float = 0.5
    """For the controller's next sample, which is due every 2 ms."""
    gripper: float = 1.0
    frame: float = 1.0
    stall: float = 5.0
    """For progress during a move, on the controller's clock."""


class ArmState(NamedTuple):
    flange: np.ndarray
    """(4, 4) world pose of the physical flange. `Cell.compute_tip_pose` converts it to the fingertips'."""
    force: float
    """The magnitude of the force on the tool, in newtons."""


class GripperState(NamedTuple):
    """The state of a gripper."""

    gap: float
    """Meters between the pads. In an encompassing grasp it can be 0 while an object is held."""
    moving: bool
    gripping: bool
    """Whether the fingers have closed on an object. It is False if they have closed on each other."""


class RgbdImage(NamedTuple):
    """One RGB-D image, before undistortion."""

    color: np.ndarray
    """(H, W, 3) uint8 RGB."""
    depth: np.ndarray
    """(H, W) float32 meters, aligned to `color`; NaN where invalid."""
    lens: Lens


class ArmDriver(Protocol):
    def get_state(self, settling_time: float = 0.0) -> ArmState:
        """Return the state after the arm has been at rest for `settling_time` seconds."""

    def is_within_limits(self, flange: np.ndarray) -> bool:
        """Return whether the (4, 4) pose `flange` is within the controller's own safety limits."""

    def zero_force(self) -> None:
        """Remove the bias of the force sensor."""

    def move_linear(
        self, flange: np.ndarray, speed: float, force_limit: float, watch: Callable[[ArmState], object]
    ) -> bool:
        """Move linearly to `flange` at `speed` m/s. Return False if `force_limit` newtons stopped the move.

        `watch` is called periodically during the move. An exception from it, or Ctrl-C, closes the driver.
        """

    def close(self) -> None:
        """Stop the arm and disconnect from the controller."""


class GripperDriver(Protocol):
    def start_motion(self, gap: float) -> None:
        """Start moving the pads until they are `gap` meters apart or contact an object. Does not block."""

    def get_state(self) -> GripperState:
        """Return the current state."""

    def compute_retraction(self, gap: float) -> float:
        """Return the meters by which the fingertips are closer to the flange at `gap` than when closed."""

    def stop(self) -> None:
        """Stop the fingers without releasing a held object."""

    def close(self) -> None:
        """Disconnect from the gripper. The fingers do not move."""


class CameraDriver(Protocol):
    def capture_image(self) -> RgbdImage:
        """Return an image whose exposure began after this call."""

    def check_stream(self) -> None:
        """Raise `BackendError` if frames have stopped arriving."""

    def close(self) -> None:
        """Stop streaming."""


def import_hardware_library(module_name: str) -> Any:
    """Import a module of the `hardware` extra, or raise a `BackendError` that says what to install."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise BackendError(f"{module_name} is not installed: pip install 'pushgrasp[hardware]'") from error
    except ImportError as error:
        remedy = (
            "install libusb (on Debian and Ubuntu: apt install libusb-1.0-0)"
            if "libusb" in str(error)
            else "install the missing system library, or reinstall 'pushgrasp[hardware]'"
        )
        raise BackendError(f"{module_name} cannot be loaded ({error}): {remedy}") from error
