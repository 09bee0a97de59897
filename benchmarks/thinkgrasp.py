"""Play the six `heavy_unseen` cases of H-Freax/ThinkGrasp from their text, with a 2F-85 and 50 actions.

The checkout's simulator drops each case's objects once, and both engines start from that pile. The policy is
deterministic, so each round after the first rotates the pile about the center of the workspace.
"""

import functools
import json
import math
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from entry_point import run_script
from scipy.spatial.transform import Rotation
from thinkgrasp_simulator import ThinkGraspCase, ThinkGraspSimulator, ThinkGraspWorld
from tqdm import tqdm

import pushgrasp
from pushgrasp.core.errors import InputError
from pushgrasp.diagnostics.speed.peers import enter_checkout
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import NoTargetError, Task
from pushgrasp.evaluation.formatting import format_markdown_table, format_summary
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.evaluation.rollout import Rollout, play
from pushgrasp.scenes.loaders.urdf import read_urdf
from pushgrasp.scenes.objects import load_object
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.sim.simulator import DEFAULT_BACKEND, open_simulator
from pushgrasp.storage.results import check_output_conflicts, write_result

CELL = pushgrasp.load_cell("table", gripper="2f85")
"""Its workspace is that of the cases."""
MAX_ROTATION_OFFSET = math.radians(5)
"""The largest difference between a round's rotation and a quarter turn, which preserves the workspace."""

Masks = Literal["text", "truth"]


def read_cases(checkout: Path) -> list[ThinkGraspCase]:
    """Return the cases of `checkout`. A file has the text, the target's index, and the objects."""
    paths = sorted((checkout.resolve() / "heavy_unseen").glob("*.txt"))
    if not paths or not (checkout / "environment_sim.py").is_file():
        raise InputError(
            f"{checkout} is not a checkout of ThinkGrasp: it lacks heavy_unseen or the simulator"
        )
    cases = []
    for path in paths:
        try:
            text, target, *lines = filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines()))
            cases.append(ThinkGraspCase(path, text, int(target), tuple(line.split()[0] for line in lines)))
        except ValueError as error:
            raise InputError(f"{path}: expected a text, one target index and the objects: {error}") from error
        if missing := [file for file in cases[-1].object_files if not (checkout / file).is_file()]:
            raise InputError(f"{checkout} lacks {missing[0]}: unzip assets/unseen_objects_40.zip into assets")
    return cases


def rotate_poses(poses: np.ndarray, round_index: int, rng: np.random.Generator) -> np.ndarray:
    """Return the (N, 7) `poses` of a settled case as they are in round `round_index`."""
    angle = round_index and round_index * math.pi / 2 + rng.uniform(-1, 1) * MAX_ROTATION_OFFSET
    rotation, pivot = Rotation.from_rotvec([0, 0, angle]), np.append(CELL.workspace.centre, 0)
    orientations = rotation * Rotation.from_quat(poses[:, 3:])
    return np.hstack([rotation.apply(poses[:, :3] - pivot) + pivot, orientations.as_quat()])


@functools.cache
def compute_box_center(path: Path) -> np.ndarray:
    """Return the origin of the shape that `load_object` builds, in the frame of the URDF file `path`."""
    bounds = np.concatenate([mesh.bounds for mesh in read_urdf(path).meshes])
    return (bounds.min(axis=0) + bounds.max(axis=0)) / 2


def build_scene(case: ThinkGraspCase, poses: np.ndarray) -> pushgrasp.Scene:
    """Return the scene whose objects have their URDF frames at the (N, 7) `poses`."""
    bodies = []
    for path, pose in zip(map(Path, case.object_files), poses, strict=True):
        position = pose[:3] + Rotation.from_quat(pose[3:]).apply(compute_box_center(path))
        bodies.append(replace(load_object(path), name=path.stem, pose=np.append(position, pose[3:])))
    return pushgrasp.Scene(case.path.stem, tuple(bodies), case.target)


def play_in_pushgrasp(
    policy: pushgrasp.Policy, case: ThinkGraspCase, poses: np.ndarray, masks: Masks, max_actions: int
) -> Rollout:
    sensing = SensorConfig("text", text=case.text) if masks == "text" else SensorConfig("truth")
    task = Task(open_simulator(DEFAULT_BACKEND, CELL), sensing)
    try:
        observation = task.reset(
            build_scene(case, poses), pushgrasp.Limits(max_actions), np.random.default_rng(0)
        )
    except NoTargetError:
        return Rollout(outcome="pushed out")
    return play(task, policy, observation, detailed=0)


def play_in_thinkgrasp(
    simulator: ThinkGraspSimulator,
    policy: pushgrasp.Policy,
    case: ThinkGraspCase,
    poses: np.ndarray,
    masks: Masks,
    max_actions: int,
) -> Rollout:
    find_target = None
    if masks == "text":
        from pushgrasp.perception.text_tracking import TextTracker

        find_target = TextTracker(case.text, CELL.workspace).update
    simulator.load(case, poses)
    return play(ThinkGraspWorld(simulator, CELL, case.target, max_actions, find_target), policy, detailed=0)


def write_results(out: Path, settings: dict[str, Any], records: list[dict[str, Any]]) -> None:
    groups = {
        name: [record for record in records if name in (record["scene"], "all")]
        for name in dict.fromkeys([*(record["scene"] for record in records), "all"])
    }
    suites = {name: summarise(group) for name, group in groups.items()}
    content = {"settings": settings, "suites": suites, "episodes": records}
    write_result(out, {"results.json": json.dumps(content, indent=1)})
    print(format_markdown_table([{"case": name, **format_summary(row)} for name, row in suites.items()]))


def main(
    checkout: Path,
    /,
    out: Path,
    engine: Literal["pushgrasp", "thinkgrasp"] = "pushgrasp",
    masks: Masks = "text",
    pushes: bool = True,
    rounds: int = 15,
    minutes: float = math.inf,
    cases: tuple[int, ...] = (),
    max_actions: int = 50,
    checkpoint: Path | None = None,
) -> None:
    """Write OUT/results.json. This executes the code in the checkout, so use one that you trust.

    Args:
        checkout: An unmodified checkout of H-Freax/ThinkGrasp, with assets/unseen_objects_40.zip extracted.
        out: The output directory.
        engine: The simulator and its success rule: this project's, or the checkout's.
        masks: The source of the target's masks: the case's text, or the ground truth.
        pushes: Whether the policy may push. ThinkGrasp only grasps.
        rounds: The number of episodes for each case.
        minutes: The duration after which no further round begins.
        cases: The zero-based indices of the cases to run. The default is all of them.
        max_actions: The action limit of an episode.
        checkpoint: A run directory or weights file that replaces the shipped weights.
    """
    all_cases = read_cases(checkout)
    if min(rounds, max_actions) < 1 or not minutes > 0:
        raise InputError(
            f"--rounds, --max-actions and --minutes must be positive, got {rounds}, {max_actions}, {minutes}"
        )
    if not set(cases) <= set(range(len(all_cases))):
        raise InputError(f"--cases must be in [0, {len(all_cases) - 1}], got {cases}")
    selected_cases = [all_cases[index] for index in cases] or all_cases
    check_output_conflicts(out, "results.json")
    policy, records = pushgrasp.load_policy(checkpoint, cell=CELL), []
    policy.space = replace(policy.space, pushes=pushes)
    deadline = time.monotonic() + 60 * minutes
    try:
        with (
            enter_checkout(checkout, needs_numpy=False),
            tqdm(total=rounds * len(selected_cases), disable=None) as progress,
        ):
            simulator = ThinkGraspSimulator()
            for round_index in range(rounds):
                for case in selected_cases:
                    rng = SeedStream.TEST.create_rng(round_index, *case.path.stem.encode())
                    poses = rotate_poses(simulator.settle_case(case), round_index, rng)
                    policy.reset(round_index)
                    if engine == "pushgrasp":
                        rollout = play_in_pushgrasp(policy, case, poses, masks, max_actions)
                    else:
                        rollout = play_in_thinkgrasp(simulator, policy, case, poses, masks, max_actions)
                    records.append(
                        {"scene": case.path.stem, "seed": round_index, **rollout.to_record(max_actions)}
                    )
                    progress.update()
                if time.monotonic() > deadline:
                    break
    finally:
        if records:
            settings = {"engine": engine, "masks": masks, "pushes": pushes, "max_actions": max_actions}
            write_results(out, settings, records)


if __name__ == "__main__":
    run_script(main)
