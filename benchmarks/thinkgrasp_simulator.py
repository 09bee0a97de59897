"""An adapter for the unmodified simulator of H-Freax/ThinkGrasp. Use it inside `enter_checkout`."""

import itertools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import pushgrasp
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.envs.world import Outcome
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.storage.cached_arrays import load_or_compute_arrays

TOOL_LENGTH = 0.164
"""The distance from the flange to the closed fingertips, in meters."""
SHORTFALL = 0.018
"""The distance by which a straight move ends before its goal, because of the joint tolerance, in meters."""
GRASP_OFFSET = 0.02 + TOOL_LENGTH - 0.1625 - SHORTFALL
"""The distance by which the closed fingertips end below the pose that `Environment.grasp` receives."""
FINGER_RETRACTION = 0.01
"""The distance by which open fingertips are above closed ones, in meters. An action's z is that of both."""
MIN_GRASP_HEIGHT, MIN_PUSH_HEIGHT = 0.002, 0.01
"""The limits of the closed fingertips, in meters. The simulator aborts every move that goes much lower."""
APPROACH_HEIGHT, JOINT_STEP = 0.2, 0.005
"""Those of `Environment.grasp`, in meters and in radians per step."""


@dataclass(frozen=True)
class ThinkGraspCase:
    """The content of a case file."""

    path: Path
    text: str
    target: int
    object_files: tuple[str, ...]
    """The URDF file of each object, relative to the checkout."""


class ThinkGraspSimulator:
    """The checkout's `Environment`, whose timeouts count simulated time and not wall-clock time."""

    def __init__(self) -> None:
        import environment_sim

        self.env, self._pybullet = environment_sim.Environment(gui=False), environment_sim.pb
        # Each of its waits reads the clock once for each physics step.
        step_counter = itertools.count()
        environment_sim.time = types.SimpleNamespace(time=lambda: next(step_counter) * self.env.time_step)

    def settle_case(self, case: ThinkGraspCase) -> np.ndarray:
        """Return the (N, 7) poses of the URDF frames once the objects have been dropped one by one."""

        def drop_objects() -> dict[str, np.ndarray]:
            self.env.reset()
            self.env.add_object_push_from_file(str(case.path))
            return {"poses": self.get_poses()}

        sources = [case.path, Path("environment_sim.py"), *map(Path, case.object_files)]
        return load_or_compute_arrays("thinkgrasp-1", map(Path.read_bytes, sources), drop_objects)["poses"]

    def load(self, case: ThinkGraspCase, poses: np.ndarray) -> None:
        """Reset the simulator with the objects of `case` at the (N, 7) `poses`."""
        env, pybullet = self.env, self._pybullet
        env.reset()
        for file, pose in zip(case.object_files, poses, strict=True):
            body = pybullet.loadURDF(file, flags=pybullet.URDF_ENABLE_SLEEPING)
            pybullet.resetBasePositionAndOrientation(body, pose[:3], pose[3:])
            env.add_object_id(body)
        env.target_obj_ids = [env.obj_ids["rigid"][case.target]]
        env.wait_static()

    def get_poses(self) -> np.ndarray:
        bodies = self.env.obj_ids["rigid"]
        return np.array(
            [np.concatenate(self._pybullet.getBasePositionAndOrientation(body)) for body in bodies]
        )

    def capture_frame(self, camera: pushgrasp.Camera) -> pushgrasp.Frame:
        """Render the view of `camera`. The frame's `objects` are PyBullet's body identifiers."""
        pose, focal, (height, width) = camera.world_from_camera, camera.intrinsics[0, 0], camera.shape
        config = {
            "image_size": camera.shape,
            "intrinsics": camera.intrinsics,
            "position": pose[:3, 3],
            "rotation": Rotation.from_matrix(pose[:3, :3]).as_quat(),
            "zrange": (0.1, 10.0),
            "noise": False,
        }
        color, depth, bodies = self.env.render_camera(config)
        # PyBullet's software renderer counts its rows from the bottom.
        intrinsics = np.array([[focal, 0, width / 2], [0, focal, height / 2 - 1], [0, 0, 1]])
        rendered_camera = pushgrasp.Camera(intrinsics, pose, camera.shape)
        return pushgrasp.Frame(rendered_camera, color.copy(), depth.astype(np.float32), bodies.astype(int))

    def execute_grasp(self, action: pushgrasp.Action) -> int | None:
        """Return the index of the object that the simulator counts as grasped and taken away, or None."""
        # The simulator's gripper closes along the y axis of the pose.
        pose = compute_gripper_pose(action.position, action.yaw - np.pi / 2)
        x, y, z = action.position
        position = (x, y, max(z - FINGER_RETRACTION, MIN_GRASP_HEIGHT) + GRASP_OFFSET)
        is_taken, body, _ = self.env.grasp([*position, *Rotation.from_matrix(pose[:3, :3]).as_quat()])
        self.env.wait_static()
        return self.env.obj_ids["rigid"].index(body) if is_taken else None

    def execute_push(self, action: pushgrasp.Action) -> str | None:
        """Push with the moves of a grasp, as the simulator has no push. Return the fault, if any."""
        env, fault = self.env, None
        x_axis, y_axis, approach = compute_gripper_pose(action.position, action.closing_yaw - np.pi / 2)[
            :3, :3
        ].T
        rotation = Rotation.from_matrix(np.column_stack([approach, y_axis, -x_axis])).as_quat()
        start, end = (
            np.array([x, y, max(z, MIN_PUSH_HEIGHT) + TOOL_LENGTH])
            for x, y, z in (action.position, action.end)
        )
        lift, overshoot = np.array([0, 0, APPROACH_HEIGHT]), np.array([0, 0, -SHORTFALL])
        end += SHORTFALL * (end - start) / max(np.linalg.norm(end - start), SHORTFALL)
        env.close_gripper()
        env.move_joints(env.ik_rest_joints)
        env.move_ee_pose((start + lift, rotation))
        if not env.straight_move(start + lift, start + overshoot, rotation, JOINT_STEP, detect_force=True):
            fault = "blocked"
        elif not env.straight_move(start, end, rotation, JOINT_STEP, detect_force=True):
            fault = "jammed"
        flange = np.array(env.get_link_pose(env.ur5e, env.ur5e_ee_id)[0])
        env.straight_move(flange, flange + lift, rotation, JOINT_STEP)
        env.go_home()
        env.open_gripper()
        env.wait_static()
        return fault


class ThinkGraspWorld:
    """A `World` of one loaded episode, with the simulator's own success rule and the cameras of `cell`."""

    def __init__(
        self,
        simulator: ThinkGraspSimulator,
        cell: pushgrasp.Cell,
        target: int,
        max_actions: int,
        find_target: Callable[[Sequence[pushgrasp.Frame]], Sequence[np.ndarray]] | None,
    ) -> None:
        """Without `find_target`, the masks are the true ones."""
        self._simulator, self._cell, self._target = simulator, cell, target
        self._remaining_action_count, self._find_target = max_actions, find_target

    def observe(self) -> pushgrasp.Observation:
        frames = list(map(self._simulator.capture_frame, self._cell.cameras))
        (body,) = self._simulator.env.target_obj_ids
        masks = (
            self._find_target(frames) if self._find_target else [frame.objects == body for frame in frames]
        )
        return fuse_frames(frames, masks, self._cell.workspace)

    def execute(self, action: pushgrasp.Action) -> pushgrasp.Step:
        simulator, index, fault = self._simulator, None, None
        if action.end is None:
            index = simulator.execute_grasp(action)
        else:
            fault = simulator.execute_push(action)
        self._remaining_action_count -= 1
        outcome: Outcome | None = None
        if index == self._target:
            outcome = "success"
        elif not self._cell.workspace.contains(simulator.get_poses()[self._target, :2]):
            outcome = "pushed out"
        elif not self._remaining_action_count:
            outcome = "out of actions"
        taken = () if index is None else (index,)
        return pushgrasp.Step(
            action=action, outcome=outcome, grasped=index == self._target, fault=fault, taken=taken
        )
