"""`Simulator` on a running CoppeliaSim."""

import contextlib
import itertools
import math
import time
from dataclasses import replace

import numpy as np

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.coppelia.cameras import VisionSensors
from pushgrasp.sim.coppelia.connection import CALL_TIMEOUT, RemoteSim
from pushgrasp.sim.coppelia.models import find_parts
from pushgrasp.sim.coppelia.objects import SceneObject, add_fixture, add_scene_object, add_table
from pushgrasp.sim.coppelia.robot import StockRobot
from pushgrasp.sim.simulator import ANGULAR_SPEED_RADIUS

_BULLET_2_78 = 0
"""The version of the engine that the stock models were tuned on."""
_STEPS_PER_RENDERING = 8


class CoppeliaSimulator:
    """Implements `Simulator` in a new scene, and leaves the user's open scenes unchanged.

    The cell's gripper gives the opening and the force. The attribute `gripper` has the stock model's measured
    sizes, and no more than its stroke.
    """

    time_step = 0.005
    """One step of the engine, so that the force guard is read as often as contacts change."""
    watched = False

    def __init__(self, cell: Cell, address: str) -> None:
        shape = replace(
            cell.gripper, opening=PAPER.gripper.opening, force=PAPER.gripper.force, adjustable=False
        )
        if shape not in (PAPER.gripper, Gripper()):
            raise InputError(
                "the coppeliasim back end has only the stock RG2: use rg2 or rg2-110, "
                "whose opening and force may be set"
            )
        sim = self._sim = RemoteSim(address)
        self._has_scene = False
        self._objects: dict[int, SceneObject] = {}
        self._fixtures: list[int] = []
        try:
            if sim.getSimulationState() != sim.simulation_stopped:
                raise BackendError(f"the CoppeliaSim at {address} is running a simulation: stop it first")
            self._open_scene()
            self._robot, self._sensors = StockRobot(sim, cell), VisionSensors(sim)
            self._start_simulation()
            self._robot.calibrate()
            self.gripper = self._robot.gripper
            self.cell = replace(cell, gripper=self.gripper)
            self.load(Scene("empty", ()))
        except BaseException:
            self.close()
            raise

    def load(self, scene: Scene) -> None:
        self._remove_objects(list(self._objects))
        _stop_simulation(self._sim)
        if self._fixtures:
            self._sim.removeObjects(self._fixtures)
        self._scene, self._fixtures = scene, [add_fixture(self._sim, box) for box in scene.fixtures]
        self.set_poses(scene.poses)
        # Stopping restores the motors' settings from when the simulation began.
        self._robot.stock_gripper.configure(self.gripper.force)
        self.place_arm(self._robot.nominal.park_joints, self.gripper.opening)
        self._send_pending_state()
        self._start_simulation()

    def poses(self) -> np.ndarray:
        sim = self._sim
        # A step of a simulation that is not running returns immediately, so results would be silently wrong.
        if sim.getSimulationState() in (sim.simulation_stopped, sim.simulation_paused):
            raise BackendError("the simulation was stopped or paused in CoppeliaSim")
        poses = np.full((len(self._scene.bodies), 7), np.nan)
        for index, scene_object in self._objects.items():
            poses[index] = scene_object.read_pose(sim)
        return poses

    def set_poses(self, poses: np.ndarray) -> None:
        self._remove_objects([index for index in self._objects if np.isnan(poses[index, 0])])
        for index in np.flatnonzero(np.isfinite(poses[:, 0])).tolist():
            if index not in self._objects:
                self._objects[index] = add_scene_object(self._sim, self._scene.bodies[index])
            self._objects[index].set_pose(self._sim, poses[index])
        self._has_stale_velocities = True

    def fastest_object(self) -> float:
        # Until its next step, the engine reports the speeds from before the poses were set.
        velocities = (
            []
            if self._has_stale_velocities
            else [self._sim.getVelocity(scene_object.handle) for scene_object in self._objects.values()]
        )
        return max(
            (
                math.hypot(*linear) + ANGULAR_SPEED_RADIUS * math.hypot(*angular)
                for linear, angular in velocities
            ),
            default=0.0,
        )

    def rest(self) -> None:
        """Do nothing, as CoppeliaSim cannot put a body to sleep."""

    def place_arm(self, joints: np.ndarray, opening: float, velocities: np.ndarray | None = None) -> None:
        """Send only the last of consecutive calls. Joint velocities cannot be set, and start at zero."""
        self._pending_state: tuple[np.ndarray, float] | None = (joints, opening)

    def grip(self, closed: bool) -> None:
        self._send_pending_state()
        self._robot.stock_gripper.set_target(None if closed else self.gripper.opening)

    def step(self, joints: np.ndarray) -> None:
        self._send_pending_state()
        self._robot.set_target(joints)
        self._sim.step()
        self._has_stale_velocities = False

    def arm_state(self) -> tuple[float, ...]:
        return (
            self._robot.get_state()
            if self._pending_state is None
            else (*self._pending_state[0].tolist(), self._pending_state[1])
        )

    def contact_force(self) -> float:
        sim, solids, total = self._sim, self._robot.stock_gripper.solids, 0.0
        for solid in solids:
            for index in itertools.count():
                pair, _, force, normal = sim.getContactInfo(sim.handle_all, solid, index)
                if not pair:
                    break
                if not all(handle in solids for handle in pair):
                    total += abs(float(np.dot(force, normal)))
        return total

    def capture(self, camera: Camera) -> Frame:
        self._send_pending_state()
        return self._sensors.capture(
            camera, {scene_object.handle: index for index, scene_object in self._objects.items()}
        )

    def close(self) -> None:
        self._sim.disconnect()
        if self._has_scene and not self._sim.is_disconnected:
            self._has_scene = False
            # After Ctrl-C the old socket, and the server's thread for it, may be halfway through a call.
            with contextlib.suppress(BackendError):
                sim = RemoteSim(self._sim.address)
                try:
                    _stop_simulation(sim)
                    sim.closeScene()
                finally:
                    sim.disconnect()

    def _open_scene(self) -> None:
        sim, scene = self._sim, self._sim.handle_scene
        sim.loadScene("@keepCurrent")
        self._has_scene = True
        # Of the default scene, keep the lights and the view but not the floor.
        floor = {
            part
            for shape in find_parts(sim, scene, sim.sceneobject_shape)
            for part in find_parts(sim, shape, sim.handle_all)
        }
        if floor:
            sim.removeObjects(sorted(floor))
        sim.setIntArrayProperty(scene, "dynamicsEngine", [sim.physics_bullet, _BULLET_2_78])
        sim.setFloatProperty(scene, "timeStep", self.time_step)
        sim.setFloatProperty(scene, "dynamicsStepSize", self.time_step)
        sim.setIntProperty(scene, "stepsPerRendering", _STEPS_PER_RENDERING)
        sim.setBoolProperty(scene, "realtimeSimulation", False)
        sim.setBoolProperty(scene, "removeNewObjectsAtEnd", False)
        add_table(sim)

    def _start_simulation(self) -> None:
        # Stopping turns stepping off.
        self._sim.setStepping(True)
        self._sim.startSimulation()

    def _send_pending_state(self) -> None:
        if self._pending_state is not None:
            self._robot.set_state(*self._pending_state)
            self._pending_state = None

    def _remove_objects(self, indices: list[int]) -> None:
        if indices:
            self._sim.removeObjects([self._objects.pop(index).handle for index in indices])


def _stop_simulation(sim: RemoteSim) -> None:
    sim.stopSimulation()
    deadline = time.monotonic() + CALL_TIMEOUT
    while sim.getSimulationState() != sim.simulation_stopped:
        if time.monotonic() > deadline:
            raise BackendError(f"CoppeliaSim's simulation did not stop in {CALL_TIMEOUT:.0f} s")
        time.sleep(0.005)
