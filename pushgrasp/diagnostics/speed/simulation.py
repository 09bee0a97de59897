"""Simulation time per action, including heightmaps, for equal numbers of pushes and grasps."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pushgrasp.agents.baselines import create_baseline
from pushgrasp.agents.clearing import segment_objects
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.action import GRASP, PUSH, Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.diagnostics.speed import peers
from pushgrasp.diagnostics.speed.timing import measure_ms
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.envs.world import World
from pushgrasp.scenes.arrangements import heap
from pushgrasp.scenes.generators import packed, pile
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.suites import Limits, SceneGenerator, SeedStream, sample_fitting_scene
from pushgrasp.sim.simulator import Simulator

PACKED, DROPPED, HEAP = "10 packed", "10 dropped", "heap of 15"


def create_scene_generators(cell: Cell, objects: Sequence[Body] | None) -> dict[str, SceneGenerator]:
    """Return generators of two types of 10-block scene and, unless `objects` is None, of a heap of those."""
    generators: dict[str, SceneGenerator] = {
        PACKED: partial(packed, neighbours=9, cell=cell),
        DROPPED: partial(pile, count=10, cell=cell),
    }
    return generators if objects is None else generators | {HEAP: partial(heap, objects=objects, cell=cell)}


def sample_scripted_action(
    observation: Observation, primitive: int, cell: Cell, rng: np.random.Generator
) -> Action | None:
    """Return the best scripted action of `primitive` on a random object, or None if none is feasible."""
    policy = create_baseline("scripted", ActionSpace(cell.gripper, cell=replace(cell, discard=None)))
    policy.reset(int(rng.integers(2**31)))
    masks = segment_objects(observation, cell)
    for index in rng.permutation(len(masks)):
        grid = policy.space.grid(replace(observation, target=masks[index]))
        candidates, _ = policy.score_vertical_grid(grid)
        if (best := candidates.find_best(primitive)) is not None:
            return candidates.actions[best]
    return None


def _time_push_and_grasp(
    world: World | peers.MoreSimulator, cell: Cell, rng: np.random.Generator
) -> list[float]:
    """Return the milliseconds of a push and a subsequent grasp, or an empty list if either is infeasible."""
    durations, observations = [], [world.observe()]
    for primitive in (PUSH, GRASP):
        if (action := sample_scripted_action(observations[-1], primitive, cell, rng)) is None:
            return []
        durations.append(measure_ms(partial(world.execute, action)))
        durations[-1] += measure_ms(lambda: observations.append(world.observe()))
    return durations


def _reset_task(task: Task, generate_scene: SceneGenerator, seed: int) -> np.random.Generator:
    rng = SeedStream.VALIDATION.create_rng(seed)
    task.reset(replace(sample_fitting_scene(generate_scene, rng), target=None), Limits(100), rng)
    return rng


def measure_action_ms(task: Task, generate_scene: SceneGenerator, scene_count: int) -> float:
    """Return the mean milliseconds per action, excluding action selection and scene loading."""
    pairs = [
        _time_push_and_grasp(task, task.cell, _reset_task(task, generate_scene, seed))
        for seed in range(scene_count + 1)
    ]
    # The first scene is the warm-up.
    if not (durations := [ms for pair in pairs[1:] for ms in pair]):
        raise InputError(
            f"none of {scene_count} scenes has a feasible push and grasp for this cell and gripper"
        )
    return statistics.fmean(durations)


class _PenetrationMonitor:
    """A simulator proxy that tracks the maximum penetration. It slows every step, so it is never timed."""

    def __init__(self, simulator: Any) -> None:
        self._simulator, self.max_penetration = simulator, 0.0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return getattr(self._simulator, name)

    def step(self, joints: np.ndarray) -> None:
        self._simulator.step(joints)
        self.max_penetration = max(self.max_penetration, self._simulator.get_max_penetration())


def measure_penetration_mm(
    simulator: Simulator, generate_scene: SceneGenerator, scene_count: int
) -> dict[str, float]:
    """Return the `median` and the `deepest` of the scenes' maximum penetrations during a push and a grasp."""
    monitor: Any = _PenetrationMonitor(simulator)
    task, depths = Task(monitor, SensorConfig("exact")), []
    for seed in range(1, scene_count + 1):
        rng = _reset_task(task, generate_scene, seed)
        monitor.max_penetration = 0.0
        _time_push_and_grasp(task, task.cell, rng)
        depths.append(1000 * monitor.max_penetration)
    return {"median": statistics.median(depths), "deepest": max(depths)}


def measure_peer_action_ms(checkout: Path) -> float:
    """Return the mean milliseconds per action of arc-l/more, on its hard cases with 9 to 11 blocks."""
    cases = [
        case for case in peers.list_hard_cases(checkout) if 9 <= len(case.read_text().split()) / 10 <= 11
    ]
    cell = load_cell("paper", "2f85")
    durations = []
    with peers.enter_checkout(checkout):
        simulator = peers.MoreSimulator()
        for seed, case in enumerate(cases):
            simulator.load(case)
            durations += _time_push_and_grasp(simulator, cell, SeedStream.VALIDATION.create_rng(seed))
    return statistics.fmean(durations)
