"""The protocol and the registry of physics back ends, which know nothing of primitives or rewards."""

import importlib.util
import pkgutil
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError, InputError, create_choice_error
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.importing import import_callable, is_import_name

if TYPE_CHECKING:
    from pushgrasp.scenes.scene import Scene

FINGER_SPEED = 0.0635
"""The speed of each finger, in m/s: the RG2's maximum."""
TABLE_FRICTION, PAD_FRICTION = 0.8, 1.0
"""The friction coefficient of a contact is the product of the two bodies' coefficients."""
PAD_TWIST_FRICTION = 0.004
"""The torsional friction coefficient of a rubber pad, in meters."""
ROLLING_FRICTION = 0.0004
"""The rolling friction coefficient, in meters. Without it, a cylinder would never stop."""
SLEEP_SPEED = 0.002
"""The speed below which an object may be put to sleep, in m/s."""
ANGULAR_SPEED_RADIUS = 0.025
"""The radius at which an object's angular velocity is converted to a speed, in meters."""


class Simulator(Protocol):
    """The cell's arm and gripper at the origin, a table at z = 0, and a scene's objects and fixtures.

    Joint angles are radians, as in `core.kinematics`. Poses are (x, y, z, qx, qy, qz, qw), world from shape.
    A class receives an arm other than a UR only if it sets `supports_any_arm = True`.
    """

    cell: Cell
    gripper: Gripper
    time_step: float
    """The duration of one `step`, in seconds."""
    watched: bool
    """Whether the motion is displayed live, so that skipped moves must be animated."""

    def load(self, scene: "Scene") -> None:  # noqa: UP037 (for `inspect.signature`)
        """Reset the world to `scene`, independently of everything simulated before."""

    def poses(self) -> np.ndarray:
        """Return the (N, 7) object poses, in the scene's order; NaN for a removed object."""

    def set_poses(self, poses: np.ndarray) -> None:
        """Put the objects at rest at (N, 7) poses. A row of NaN removes one; a finite row restores it."""

    def fastest_object(self) -> float:
        """Return the highest object speed in m/s, including rotation at `ANGULAR_SPEED_RADIUS`."""

    def rest(self) -> None:
        """Permit the objects that are at rest to sleep until something touches them. This is a hint."""

    def place_arm(self, joints: np.ndarray, opening: float, velocities: np.ndarray | None = None) -> None:
        """Set contact-free `joints` and `velocities` instantly, with the pads `opening` meters apart."""

    def grip(self, closed: bool) -> None:
        """Start the fingers closing with the gripper's force, or opening, at `FINGER_SPEED`."""

    def step(self, joints: np.ndarray) -> None:
        """Advance by `time_step`, with `joints` as the motors' targets."""

    def arm_state(self) -> tuple[float, ...]:
        """Return the measured joint angles, and then the gap between the pads in meters."""

    def contact_force(self) -> float:
        """Return the sum of the normal forces on the gripper in the last step, in newtons."""

    def capture(self, camera: Camera) -> Frame:
        """Return an RGB-D image, with the object index at each pixel."""

    def close(self) -> None: ...


class Backend(NamedTuple):
    """A class that implements `Simulator`, and is called with the cell."""

    simulator: str
    """Its `module:Name`."""
    library: str | None = None
    """The module that it needs."""
    install: str = ""
    """The command that installs that module."""
    shared: bool = False
    """Whether it is one external server, whose address the class also takes. Workers cannot share it."""
    window: bool = False
    """Whether the class takes `gui=True`."""


BACKENDS = {
    "pybullet": Backend(
        "pushgrasp.sim.pybullet.simulator:BulletSimulator",
        "pybullet",
        "pip install pybullet, which needs a C++ compiler",
        window=True,
    ),
    "mujoco": Backend("pushgrasp.sim.mujoco.simulator:MujocoSimulator", "mujoco", "pip install mujoco"),
    "coppeliasim": Backend(
        "pushgrasp.sim.coppelia.simulator:CoppeliaSimulator",
        "coppeliasim_zmqremoteapi_client",
        "pip install 'pushgrasp[coppeliasim]'",
        shared=True,
    ),
}
DEFAULT_BACKEND = "mujoco"


def find_backend(name: str) -> Backend:
    """Return the entry of `BACKENDS` for `name`, or one for a user's class given as `module:Name`."""
    if is_import_name(name):
        return Backend(name)
    if name not in BACKENDS:
        raise create_choice_error("back end", name, (*BACKENDS, "your own module:Name"))
    return BACKENDS[name]


def open_simulator(name: str, cell: Cell, gui: bool = False, address: str = COPPELIASIM_ADDRESS) -> Simulator:
    """Start the back end `name`. `gui` opens a window, and `address` is the HOST:PORT of a shared one."""
    backend = find_backend(name)
    if backend.library and importlib.util.find_spec(backend.library) is None:
        raise BackendError(f"the {name} back end is not installed: {backend.install}")
    if gui and not (backend.window or backend.shared):
        raise InputError(f"the {name} back end has no window: use --backend pybullet with --gui")
    factory = (
        pkgutil.resolve_name(backend.simulator) if name in BACKENDS else import_callable(name, "back end")
    )
    if not getattr(factory, "supports_any_arm", False):
        cell.require_ur_arm(f"the {name} back end")
    simulator = (
        factory(cell, address) if backend.shared else factory(cell, gui=True) if gui else factory(cell)
    )
    members = [*Simulator.__annotations__, *(member for member in vars(Simulator) if member[0] != "_")]
    if missing := [member for member in members if not hasattr(simulator, member)]:
        raise InputError(f"{name} is not a Simulator: it has no {', '.join(missing)}")
    return simulator
