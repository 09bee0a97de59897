"""Measure how often Decision Diffuser satisfies constraint combinations that are absent from its training.

Accepts the scene options of `pushgrasp evaluate`. An episode counts if the target is lifted, and the true
poses before the grasp satisfy every constraint. The sides rotate by 90° with each round.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import tyro

from pushgrasp.agents.affordance.agent import LearnedPolicy
from pushgrasp.agents.decision_diffuser.conditions import (
    MAX_NEIGHBOR_SHIFT,
    MIN_TARGET_SHIFT,
    SIDES,
    Conditions,
)
from pushgrasp.agents.decision_diffuser.states import MAX_NEIGHBOR_DISTANCE
from pushgrasp.agents.lookahead import find_best_in_lanes
from pushgrasp.agents.registry import load_policy
from pushgrasp.core.action import GRASP, PUSH
from pushgrasp.core.errors import PushGraspError
from pushgrasp.envs.task import Task
from pushgrasp.evaluation.metrics import compute_wilson_interval
from pushgrasp.evaluation.rollout import Episode, run_episode
from pushgrasp.evaluation.runner import Runner, compute_episode_seed
from pushgrasp.evaluation.settings import Setup
from pushgrasp.scenes.suites import Limits
from pushgrasp.sim.planar.push_values import evaluate_pushes
from pushgrasp.sim.planar.scene_footprints import compute_scene_footprints
from pushgrasp.sim.rendering import TriangleScene, render_overhead

COMBINATIONS = (("ends-{0}", "ends-{1}"), ("ends-{0}", "keeps-{1}"), ("ends-{0}", "not-ends-{1}"))
"""{0} is a side, and {1} the next one counterclockwise."""
BRANCHING_FACTOR = 3
"""The number of pushes that the search executes from each state."""


@dataclass(frozen=True, kw_only=True)
class Options(Setup):
    rounds: int = 8
    bound: bool = False
    """Also search the simulator for a plan in each failed episode, to measure how often one exists."""


def find_neighbors(episode: Episode) -> list[int | None]:
    """Return, for each side, the index of the first object along a ray from the initial target, or None."""
    workspace, target, neighbors = episode.case.cell.workspace, episode.scene.target, []
    _, object_ids = render_overhead(TriangleScene.from_scene(episode.scene), workspace, None)
    for side in range(len(SIDES)):
        offsets = 1j**side * np.arange(0, MAX_NEIGHBOR_DISTANCE, workspace.resolution)
        ray = episode.step_records[0].poses[target, :2] + np.column_stack([offsets.real, offsets.imag])
        pixels = workspace.to_cell(ray).clip(0, np.subtract(workspace.shape, 1))
        hits = (object_id for object_id in object_ids[tuple(pixels.T)] if object_id not in (-1, target))
        neighbors.append(next(hits, None))
    return neighbors


def is_satisfied(condition: str, episode: Episode, poses: np.ndarray) -> bool:
    """Return whether `condition` is true when the objects of `episode` are at `poses`, shape (N, 7)."""
    if condition.startswith("not-"):
        return not is_satisfied(condition.removeprefix("not-"), episode, poses)
    kind, name = condition.split("-")
    side, shifts = SIDES.index(name), (poses - episode.step_records[0].poses)[:, :2] @ [1, 1j]
    if kind == "ends":
        return bool((shifts[episode.scene.target] / 1j**side).real > MIN_TARGET_SHIFT)
    neighbor = find_neighbors(episode)[side]
    return neighbor is None or bool(abs(shifts[neighbor]) < MAX_NEIGHBOR_SHIFT)


def has_feasible_plan(
    task: Task, policy: LearnedPolicy, episode: Episode, conditions: tuple[str, ...]
) -> bool:
    """Return whether a depth-first search in the simulator finds a plan that satisfies `conditions`.

    The search expands the pushes that the planar model scores highest, using the ground-truth poses.
    """
    scene, initial_poses, neighbors = episode.scene, episode.step_records[0].poses, find_neighbors(episode)
    task.reset(scene, Limits(10**6), np.random.default_rng(0))
    keep_conditions = [name for name in conditions if name.startswith("keeps")]

    def search_plan(poses: np.ndarray, remaining_actions: int) -> bool:
        if not all(is_satisfied(name, episode, poses) for name in keep_conditions):
            return False
        observation, _ = render_overhead(TriangleScene.from_scene(scene, poses), task.workspace, scene.target)
        if not observation.target.any():
            return False
        grid = policy.rank_grasps(policy.space.grid(observation))
        logits = np.where(grid.feasible, policy.score(grid), -np.inf)
        if grid.feasible[GRASP].any() and all(is_satisfied(name, episode, poses) for name in conditions):
            task.robot.restore(poses)
            if task.execute(grid.get_action(logits[PUSH].size + logits[GRASP].argmax())).grasped:
                return True
        pixels, footprints = find_best_in_lanes(logits[PUSH]), compute_scene_footprints(scene, poses)
        pixels = pixels[grid.feasible.take(pixels)]
        if remaining_actions < 2 or footprints is None or not len(pixels):
            return False
        pushes = grid.get_actions(pixels)
        values, final_poses = evaluate_pushes(
            footprints, scene.target, pushes, task.cell.gripper, task.workspace
        )
        shifts = final_poses[..., :2] - footprints.centers + (poses - initial_poses)[:, :2]
        neighbor_shifts = [
            np.zeros(len(pixels)) if body is None else np.hypot(*shifts[:, body].T) for body in neighbors
        ]
        scores = values * Conditions.parse(conditions).score_outcomes(
            shifts[:, scene.target], np.transpose(neighbor_shifts)
        )
        for index in np.argsort(-scores)[:BRANCHING_FACTOR]:
            task.robot.restore(poses)
            step = task.execute(pushes[index])
            if step.outcome is None and search_plan(task.robot.poses, remaining_actions - 1):
                return True
        return False

    return search_plan(initial_poses, episode.case.limits.actions)


def format_conditions(conditions: tuple[str, ...], round_index: int) -> tuple[str, ...]:
    """Return `conditions` with the sides of round `round_index` substituted."""
    return tuple(
        template.format(SIDES[round_index % 4], SIDES[(round_index + 1) % 4]) for template in conditions
    )


def run_rounds(runner: Runner, options: Options, conditions: tuple[str, ...]) -> list[list[Episode]]:
    """Return the episodes under `conditions`, indexed by round and then by scene."""
    rounds = []
    for round_index in range(options.rounds):
        steering = replace(options.steering, conditions=format_conditions(conditions, round_index))
        policy = load_policy(
            options.checkpoint,
            agent="decision-diffuser",
            cell=runner.cell,
            steering=steering,
            foresight=options.foresight,
        )
        rounds.append(
            [
                run_episode(runner.task, policy, case, compute_episode_seed(options.seed, round_index))
                for case in runner.cases
            ]
        )
    return rounds


def format_satisfaction_rate(
    rounds: list[list[Episode]], conditions: tuple[str, ...], fallback: Callable | None = None
) -> str:
    """Format the satisfied fraction. A failed episode also counts if `fallback(episode, conditions)`."""
    results = []
    for round_index, episodes in enumerate(rounds):
        names = format_conditions(conditions, round_index)
        for episode in episodes:
            is_success = episode.outcome == "success" and all(
                is_satisfied(name, episode, episode.step_records[-1].poses) for name in names
            )
            results.append(is_success or bool(fallback and fallback(episode, names)))
    low, high = compute_wilson_interval(sum(results), len(results))
    return f"{np.mean(results):.1%} ({low:.0%} to {high:.0%}) of {len(results)}"


def main(options: Options) -> None:
    with Runner(options) as runner:
        unconditioned = run_rounds(runner, options, ("none",))
        search_plan = functools.partial(has_feasible_plan, runner.task, load_policy(cell=runner.cell))
        for conditions in COMBINATIONS:
            steered = run_rounds(runner, options, conditions)
            name = " AND ".join(format_conditions(conditions, 0))
            print(f"{name}: {format_satisfaction_rate(steered, conditions)}", end="; ")
            print(f"lifted {format_satisfaction_rate(steered, ())}", end="; ")
            if options.bound:
                print(f"a plan exists {format_satisfaction_rate(steered, conditions, search_plan)}", end="; ")
            print(f"unconditioned {format_satisfaction_rate(unconditioned, conditions)}", flush=True)


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, description=__doc__))
    except PushGraspError as error:
        raise SystemExit(f"error: {error}") from None
