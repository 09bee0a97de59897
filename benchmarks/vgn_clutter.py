"""Clear VGN's pile and packed scenes with a Panda hand, in a checkout of HaojHuang/Edge-Grasp-Network.

The checkout defines the scenes, the hand, the grasp, its success test and the protocol: five objects, a new
noisy depth image per action, and two consecutive failed grasps end a round. This script adds counted pushes.
"""

import functools
import importlib
import json
import math
import sys
import types
from pathlib import Path
from typing import Any, Literal

import numpy as np
from entry_point import run_script
from tqdm import tqdm

import pushgrasp
from pushgrasp.core.errors import InputError
from pushgrasp.diagnostics.speed.peers import enter_checkout
from pushgrasp.envs.world import Outcome, Step
from pushgrasp.evaluation.formatting import format_markdown_table, format_percentage
from pushgrasp.evaluation.metrics import compute_wilson_interval
from pushgrasp.evaluation.rollout import Rollout, play
from pushgrasp.perception.heightmap import fuse_frames
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.results import check_output_conflicts, write_result

OBJECT_COUNT, MAX_PUSHES, MAX_FAILURES = 5, 8, 2
MAX_REFUSALS = 3
"""The number of observations without an allowed action after which a round ends."""
DEPTH_NOISE_STD = 0.0008
"""The standard deviation of each depth value, in meters."""
FINGERTIP_OFFSET = 0.0722
"""The distance from the origin of VGN's hand frame to its fingertips, in meters."""
PUSH_APPROACH_HEIGHT = 0.15
VGN_FRAME_OFFSET = np.array([-0.35, 0.15, 0.05])
"""Added to a world position to get VGN's, whose table is at z = 0.05 and whose objects are in [0, 0.3]²."""
WORKSPACE = pushgrasp.Workspace(x=(0.3, 0.7), y=(-0.2, 0.2))
"""VGN's square, with a 50 mm margin for the fingers. An object that leaves the square is lost."""

SceneName = Literal["pile", "packed"]


class VgnWorld:
    """A `World` of one round. `vgn` is the checkout's simulation module, and `sim` its ClutterRemovalSim."""

    def __init__(self, vgn: types.ModuleType, sim: Any, rng: np.random.Generator) -> None:
        self._vgn, self._sim, self._rng = vgn, sim, rng
        sim.rng = np.random.RandomState(rng.integers(2**32))
        sim.reset(OBJECT_COUNT)
        self.object_count, self.cleared_count, self.push_count, self._failure_count = sim.num_objects, 0, 0, 0

    def observe(self) -> pushgrasp.Observation:
        """Return the heightmap of one depth image, captured 45° to 60° from vertical. It has no color."""
        vgn, sim, rng = self._vgn, self._sim, self._rng
        look_at = vgn.Transform(vgn.Rotation.identity(), [sim.size / 2, sim.size / 2, 0.25])
        distance, tilt, azimuth = rng.uniform(
            (2 * sim.size, math.pi / 4, 0), (2.5 * sim.size, math.pi / 3, math.pi)
        )
        extrinsic = vgn.camera_on_sphere(look_at, distance, tilt, azimuth)
        depth = sim.camera.render(extrinsic)[1]
        depth = (depth + rng.normal(0, DEPTH_NOISE_STD, depth.shape)).astype(np.float32)
        pose, intrinsics = extrinsic.inverse().as_matrix(), np.array(sim.camera.intrinsic.K)
        pose[:3, 3] -= VGN_FRAME_OFFSET
        intrinsics[1, 2] -= 1  # PyBullet's software renderer counts its rows from the bottom
        frame = pushgrasp.Frame(
            pushgrasp.Camera(intrinsics, pose), np.zeros((*depth.shape, 3), np.uint8), depth
        )
        return fuse_frames([frame], [np.zeros(depth.shape, bool)], WORKSPACE)

    def execute(self, action: pushgrasp.Action) -> Step:
        grasped, fault = False, None
        if action.end is None:
            grasped, fault = self._execute_grasp(action)
            self.cleared_count += grasped
            self._failure_count = 0 if grasped else self._failure_count + 1
        else:
            fault = self._execute_push(action.position, action.end)
            self.push_count += 1
        outcome: Outcome | None = "out of actions" if self._failure_count >= MAX_FAILURES else None
        if not self._sim.num_objects:
            outcome = "success" if self.cleared_count == self.object_count else "pushed out"
        return Step(
            action=action,
            outcome=outcome,
            grasped=grasped,
            fault=fault,
            taken=(self.cleared_count,) * grasped,
        )

    def is_action_allowed(self, _observation: pushgrasp.Observation, decision: pushgrasp.Decision) -> bool:
        return decision.action.end is None or self.push_count < MAX_PUSHES

    def _execute_grasp(self, action: pushgrasp.Action) -> tuple[bool, str | None]:
        hand = self._sim.gripper
        grasp = types.SimpleNamespace(pose=self._compute_hand_pose(action.position, action.yaw))
        # VGN's hand accepts an initial opening, but `execute_grasp_quick` has no parameter for it.
        hand.reset = functools.partial(hand.reset, opening_width=action.opening or hand.max_opening_width)
        try:
            label, _, stage = self._sim.execute_grasp_quick(grasp, remove=True, allow_contact=True)
        finally:
            del hand.reset
        return label == self._vgn.Label.SUCCESS, "blocked" if stage == "pregrasp" else None

    def _execute_push(self, start: tuple[float, ...], end: tuple[float, ...]) -> str | None:
        """Push with the hand closed, and return "blocked" if a contact aborts the descent."""
        hand, lift = self._sim.gripper, np.array([0, 0, PUSH_APPROACH_HEIGHT])
        closing_yaw = math.atan2(end[1] - start[1], end[0] - start[0]) - math.pi / 2
        hand.reset(self._compute_hand_pose(start + lift, closing_yaw), opening_width=0.0)
        hand.move_tcp_xyz(self._compute_hand_pose(start, closing_yaw), abort_on_contact=True)
        is_blocked = any(
            contact.bodyB.name != "plane" and contact.force > 0 for contact in self._get_contacts()
        )
        if not is_blocked:
            hand.move_tcp_xyz(self._compute_hand_pose(end, closing_yaw), abort_on_contact=False)
        hand.move_tcp_xyz(
            self._compute_hand_pose((start if is_blocked else end) + lift, closing_yaw),
            abort_on_contact=False,
        )
        self._sim.world.remove_body(hand.body)
        self._sim.remove_and_wait()
        return "blocked" if is_blocked else None

    def _get_contacts(self) -> list[Any]:
        hand = self._sim.gripper.body
        return [contact for contact in self._sim.world.get_contacts(hand) if contact.bodyB is not hand]

    def _compute_hand_pose(self, fingertips: Any, closing_yaw: float) -> Any:
        """Return the pose of VGN's hand, whose z axis points down and whose fingers close along y."""
        rotation = self._vgn.Rotation.from_euler("xz", [math.pi, closing_yaw + math.pi / 2])
        return self._vgn.Transform(
            rotation, VGN_FRAME_OFFSET + fingertips + np.array([0, 0, FINGERTIP_OFFSET])
        )


def run_round(world: VgnWorld, policy: pushgrasp.Policy) -> dict[str, Any]:
    """Run one round, and return its record. A refusal or a push past the limit causes a new observation."""
    policy.reset()
    combined = Rollout()
    for _ in range(MAX_REFUSALS):
        rollout = play(world, policy, confirm=world.is_action_allowed, detailed=0)
        combined = Rollout(
            step_records=combined.step_records + rollout.step_records,
            outcome=rollout.outcome,
            refusal=rollout.refusal,
        )
        if rollout.refusal and world.push_count >= MAX_PUSHES:
            combined.refusal = f"the push limit is reached: {rollout.refusal}"
        if combined.outcome != "refused":
            break
    return {
        **combined.to_record(len(combined.step_records), clearing=True),
        "present": world.object_count,
        "pushes": world.push_count,
    }


def summarize_rounds(records: list[dict[str, Any]]) -> dict[str, Any]:
    """Return VGN's two rates with their 95 % intervals, and the mean push count."""
    grasp_count = sum(action["primitive"] == "grasp" for record in records for action in record["actions"])
    cleared, object_count, push_count = (
        sum(record[key] for record in records) for key in ("objects", "present", "pushes")
    )
    return {
        "rounds": len(records),
        "grasps": grasp_count,
        "grasp_success_rate": cleared / grasp_count if grasp_count else None,
        "grasp_success_interval": compute_wilson_interval(cleared, grasp_count),
        "objects": object_count,
        "cleared_rate": cleared / object_count if object_count else None,
        "cleared_interval": compute_wilson_interval(cleared, object_count),
        "pushes_a_round": push_count / len(records),
    }


def main(
    checkout: Path,
    /,
    out: Path,
    rounds: int = 100,
    checkpoint: Path | None = None,
    scenes: tuple[SceneName, ...] = ("pile", "packed"),
    seed: int = 0,
) -> None:
    """Write OUT/results.json. This executes the code in the checkout, so use one that you trust.

    Args:
        checkout: An unmodified checkout of HaojHuang/Edge-Grasp-Network.
        out: The output directory.
        rounds: The number of rounds per scene type.
        checkpoint: A run directory or weights file that replaces the shipped weights.
        scenes: The scene types, each with its test objects.
        seed: The seed of the scenes, the camera poses and the noise.
    """
    if not (checkout / "simulator" / "simulation_clutter_bandit.py").is_file():
        raise InputError(f"{checkout} is not a checkout of Edge-Grasp-Network: it lacks the simulator")
    if rounds < 1 or not scenes:
        raise InputError(
            f"--rounds must be at least 1 and --scenes must not be empty, got {rounds}, {scenes}"
        )
    check_output_conflicts(out, "results.json")
    policy, records = pushgrasp.load_policy(checkpoint, task="clear", gripper="panda"), {}
    # The checkout imports Open3D only for its grasp detector, which does not run here.
    sys.modules.setdefault("open3d", types.ModuleType("open3d"))
    with enter_checkout(checkout):
        vgn = importlib.import_module("simulator.simulation_clutter_bandit")
        for scene in scenes:
            sim = vgn.ClutterRemovalSim(scene, f"{scene}/test", gui=False, rand=True)
            sim.object_urdfs.sort()
            records[scene] = [
                run_round(
                    VgnWorld(vgn, sim, SeedStream.TEST.create_rng(seed, index, *scene.encode())), policy
                )
                for index in tqdm(range(rounds), scene, disable=None)
            ]
            sim.world.close()  # VGN's hand always sets its friction on the first PyBullet connection
    suites = {scene: summarize_rounds(scene_records) for scene, scene_records in records.items()}
    episodes = [{"suite": scene, **record} for scene in records for record in records[scene]]
    write_result(out, {"results.json": json.dumps({"suites": suites, "episodes": episodes}, indent=1)})
    rows = [
        {
            "scene": scene,
            "rounds": str(rounds),
            "grasp success": format_percentage(
                summary["grasp_success_rate"], summary["grasp_success_interval"]
            ),
            "cleared": format_percentage(summary["cleared_rate"], summary["cleared_interval"]),
            "pushes a round": f"{summary['pushes_a_round']:.2f}",
        }
        for scene, summary in suites.items()
    ]
    print(format_markdown_table(rows))


if __name__ == "__main__":
    run_script(main)
