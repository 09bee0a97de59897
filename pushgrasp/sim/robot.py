"""The simulated robot and its scene, on any back end."""

from dataclasses import replace

import numpy as np

from pushgrasp.control.primitives import plan_waypoints
from pushgrasp.core.action import Action
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.arm import Arm
from pushgrasp.sim.controller import Execution, SimulatedController
from pushgrasp.sim.free_space import CollisionMeshes
from pushgrasp.sim.rendering import TABLE_CENTER, TABLE_HALF_SIZE, TriangleScene
from pushgrasp.sim.simulator import Simulator

REST_SPEED = 0.01
"""The speed below which objects are at rest, in m/s."""
SETTLING_TIMEOUT = 1.5
"""The simulated seconds that objects have to come to rest after an action."""
MAX_PLAUSIBLE_SPEED = 5.0
"""The object speed above which the solver has failed, in m/s. No push or fall produces it."""


class Robot:
    """The arm at its table. Objects are held by friction alone.

    With `quick`, for training, a grasp that is already stable is not carried and held: see `LiftTest`.
    """

    def __init__(self, simulator: Simulator, quick: bool = False) -> None:
        self.simulator, self.quick = simulator, quick
        self.arm = Arm(simulator)
        self.scene = Scene("empty", ())
        self.poses = np.empty((0, 7))
        """(N, 7) poses at which the objects last came to rest; NaN for a deleted object."""
        # CoppeliaSim's stock gripper differs from the cell's.
        self._cell = replace(simulator.cell, gripper=simulator.gripper)
        self._meshes: CollisionMeshes | None = None
        self._surfaces: TriangleScene | None = None

    @property
    def surfaces(self) -> TriangleScene:
        """The visible mesh of the scene at `poses`."""
        if self._surfaces is None:
            self._surfaces = TriangleScene.from_scene(self.scene, self.poses)
        return self._surfaces

    def load(self, scene: Scene) -> None:
        """Load `scene`, with the cell's fixtures unless it has its own, and settle it."""
        scene = replace(scene, fixtures=scene.fixtures or self.simulator.cell.fixtures)
        self.simulator.load(scene)
        self.scene, self.arm, self._meshes = scene, Arm(self.simulator, scene.fixtures), None
        self.arm.hold(0.025)
        self._settle(timeout=3.0)

    def restore(self, poses: np.ndarray) -> None:
        """Put the objects back at an earlier value of `poses`."""
        self.simulator.set_poses(poses)
        self.simulator.rest()
        self.poses, self._surfaces = poses, None

    def execute(self, action: Action, keep: int | None = None, settle: bool = True) -> Execution:
        """Execute `action`, and delete what it lifts. Object `keep` is put back unless grasped alone."""
        if not (waypoints := plan_waypoints(action, self._cell)):
            return Execution(None)
        self._meshes = self._meshes or CollisionMeshes(self.scene)
        controller = SimulatedController(self.arm, self.scene, self._meshes, self.poses, self.quick)
        execution = controller.execute(waypoints, keep, is_removal=action.primitive == "remove")
        timeout = SETTLING_TIMEOUT if settle and not (self.quick and keep in execution.taken) else 0.0
        if (
            controller.has_moved
            and max(self._settle(timeout), self.arm.peak_object_speed) > MAX_PLAUSIBLE_SPEED
        ):
            return replace(execution, fault="exploded")
        return execution

    def _settle(self, timeout: float) -> float:
        """Simulate until the objects rest, for at most `timeout` seconds. Return the highest object speed."""
        interval = max(1 / 60, self.simulator.time_step)
        peak_speed, rest_count = 0.0, 0
        for index in range(int(timeout / interval)):
            speed = self.simulator.fastest_object()
            peak_speed, rest_count = max(peak_speed, speed), rest_count + 1 if speed < REST_SPEED else 0
            # A single slow reading could be the turning point of a rocking object.
            if rest_count == 2:
                self.simulator.rest()
                break
            self.arm.hold(interval)
            self._delete_fallen_objects()
            if self.quick and index % 3 == 2:
                self.simulator.rest()
        self.poses, self._surfaces = self.simulator.poses(), None
        return peak_speed

    def _delete_fallen_objects(self) -> None:
        """Delete the objects that have left the table, which would otherwise fall indefinitely."""
        poses = self.simulator.poses()
        has_fallen = (poses[:, 2] < -0.1) | (np.abs(poses[:, :2] - TABLE_CENTER) > TABLE_HALF_SIZE).any(
            axis=1
        )
        if has_fallen.any():
            poses[has_fallen] = np.nan
            self.simulator.set_poses(poses)
