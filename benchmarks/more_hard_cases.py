"""Evaluate a policy on VFT's 22 hard cases, with the arm, gripper and blocks of an arc-l/more checkout."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
from entry_point import run_script
from scipy.spatial.transform import Rotation
from tqdm import tqdm

import pushgrasp
from pushgrasp.core.errors import InputError
from pushgrasp.diagnostics.speed.peers import MORE_WORKSPACE, MoreSimulator, enter_checkout, list_hard_cases
from pushgrasp.envs.world import Outcome, Step
from pushgrasp.evaluation.formatting import format_markdown_table, format_summary
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.evaluation.rollout import play
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.results import check_output_conflicts, write_result

MAX_ACTIONS = 10
MIN_TARGET_LIFT, MAX_OTHER_LIFT = 0.10, 0.05
"""The lift at the drop-off, in meters, that the target must reach and that no other body may exceed."""


class MoreWorld:
    """A `World` of the scene file `case`, rotated by `angle` radians about the center of the workspace."""

    def __init__(self, simulator: MoreSimulator, case: Path, angle: float) -> None:
        self._simulator, self._env, self._action_count = simulator, simulator.env, 0
        rotation, pivot, lines = Rotation.from_rotvec([0, 0, angle]), np.append(MORE_WORKSPACE.centre, 0), []
        for fields in filter(None, map(str.split, case.read_text().splitlines())):
            position = rotation.apply(np.array(fields[4:7], dtype=float) - pivot) + pivot
            orientation = rotation * Rotation.from_euler("xyz", np.array(fields[7:10], dtype=float))
            angles = orientation.as_euler("xyz")
            lines.append(" ".join([*fields[:4], *map(str, [*position, *angles])]))
        with tempfile.TemporaryDirectory() as directory:
            (rotated_case := Path(directory) / case.name).write_text("\n".join(lines))
            simulator.load(rotated_case)

    def observe(self) -> pushgrasp.Observation:
        return self._simulator.observe()

    def execute(self, action: pushgrasp.Action) -> Step:
        target, lifts = self._env.target_obj_id, self._execute_and_measure_lifts(action)
        self._action_count += 1
        carried = tuple(body for body, lift in lifts.items() if lift > MAX_OTHER_LIFT)
        grasped = carried == (target,) and lifts[target] >= MIN_TARGET_LIFT
        outcome: Outcome | None = None
        if grasped:
            outcome = "success"
        elif not MORE_WORKSPACE.contains(self._get_positions()[target][:2]):
            outcome = "pushed out"
        elif self._action_count >= MAX_ACTIONS:
            outcome = "out of actions"
        return Step(action=action, outcome=outcome, grasped=grasped, taken=carried)

    def _execute_and_measure_lifts(self, action: pushgrasp.Action) -> dict[int, float]:
        """Execute `action`, and return each body's lift in meters at the release. It is empty for a push."""
        initial_positions, lifts, release = self._get_positions(), {}, self._env.open_gripper

        def record_lifts_and_release(is_slow: bool = False) -> None:
            # arc-l/more opens the gripper slowly only at the drop-off.
            if is_slow:
                for body, position in self._get_positions().items():
                    lifts[body] = position[2] - initial_positions[body][2]
            release(is_slow)

        self._env.open_gripper = record_lifts_and_release
        try:
            self._simulator.execute(action)
        finally:
            del self._env.open_gripper
        return lifts

    def _get_positions(self) -> dict[int, tuple[float, float, float]]:
        get_pose = self._env._pb.getBasePositionAndOrientation
        return {body: get_pose(body)[0] for body in self._env.obj_ids["rigid"]}


def main(
    checkout: Path, /, out: Path, rounds: int = 5, checkpoint: Path | None = None, cases: int | None = None
) -> None:
    """Write OUT/results.json. This executes the code in the checkout, so use one that you trust.

    Args:
        checkout: An unmodified checkout of arc-l/more.
        out: The output directory.
        rounds: The number of episodes per case, each with a random rotation.
        checkpoint: A run directory or weights file that replaces the shipped weights.
        cases: The number of cases to run, from the first. The default is all of them.
    """
    episodes = [(case, seed) for seed in range(rounds) for case in list_hard_cases(checkout)[:cases]]
    if not episodes:
        raise InputError(f"--rounds and --cases must be at least 1, got {rounds} and {cases}")
    check_output_conflicts(out, "results.json")
    policy, records = pushgrasp.load_policy(checkpoint, cell="paper", gripper="2f85"), []
    with enter_checkout(checkout):
        simulator = MoreSimulator()
        for case, seed in tqdm(episodes, disable=None):
            angle = SeedStream.TEST.create_rng(seed, *case.stem.encode()).uniform(0, 2 * math.pi)
            policy.reset()
            rollout = play(MoreWorld(simulator, case, angle), policy)
            records.append({"scene": case.stem, "seed": seed, **rollout.to_record(MAX_ACTIONS)})
    summary = summarise(records)
    write_result(
        out, {"results.json": json.dumps({"suites": {"more": summary}, "episodes": records}, indent=1)}
    )
    print(format_markdown_table([{"suite": "arc-l/more", **format_summary(summary)}]))


if __name__ == "__main__":
    run_script(main)
