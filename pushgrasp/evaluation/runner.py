"""Construction of the cell, cases, policy and task that a `Setup` specifies."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from pushgrasp.agents.policy import Policy
from pushgrasp.agents.registry import load_policy, read_checkpoint_cell
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.errors import InputError
from pushgrasp.envs.cases import build_cases
from pushgrasp.envs.sensing import MaskSource, SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.evaluation.fingerprint import compute_fingerprint
from pushgrasp.evaluation.rollout import (
    DETAILED_STEP_COUNT,
    Episode,
    Rollout,
    convert_system_exit,
    run_episode,
)
from pushgrasp.evaluation.settings import DEFAULT_AGENT, REAL_BACKEND, Setup
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import EVERYDAY_SUITES, Case, get_default_cell_name
from pushgrasp.sim.simulator import find_backend, open_simulator
from pushgrasp.viz.paths import simplify_path

if TYPE_CHECKING:
    from pushgrasp.safety.specification import Specification

MAX_ROUNDS = 100_000


def compute_episode_seed(seed: int, round_index: int) -> int:
    """Return the episode seed of round `round_index`. Different values of `seed` give disjoint results."""
    if seed < 0:
        raise InputError(f"--seed must not be negative, got {seed}")
    return seed * MAX_ROUNDS + round_index


def get_agent_name(setup: Setup) -> str:
    """Return the display name of the agent in `setup`."""
    return str(setup.checkpoint or setup.agent or DEFAULT_AGENT)


class Runner:
    """Loads the cell, scenes and rules of `setup` immediately, and the policy and simulator on first use.

    Use it as a context manager, which closes the simulator.
    """

    def __init__(self, setup: Setup) -> None:
        _validate_setup(setup)
        self.setup = setup
        with convert_system_exit(f"the back end {setup.backend}"):
            self.is_backend_shared = setup.backend == REAL_BACKEND or find_backend(setup.backend).shared
            """Whether the back end is a single robot or program, which workers cannot replicate."""
        cell = (
            setup.cell
            or get_default_cell_name(setup.suite)
            or read_checkpoint_cell(setup.checkpoint, setup.agent)
        )
        self.cell = load_cell(cell, setup.gripper, setup.max_tilt)
        self.gripper = self.cell.gripper
        self.cases = build_cases(
            self.cell,
            setup.suite or (() if setup.scenes else ("heap",) if setup.objects else ("tight",)),
            setup.scenes,
            target=setup.target,
            objects=setup.objects,
            object_unit=setup.object_unit,
            task=setup.task,
            max_actions=setup.max_actions,
        )
        self.spec: Specification | None = None
        if setup.spec is not None:
            from pushgrasp.safety.specification import load_specification

            max_action_count = max(case.limits.total for case in self.cases)
            self.spec = load_specification(setup.spec, self.cell, setup.task, max_action_count)

    @cached_property
    def policy(self) -> Policy:
        """The agent of the setup."""
        setup = self.setup
        if self.is_backend_shared and setup.backend != REAL_BACKEND:
            # An external simulator has its own gripper model, so planning and the rules use its dimensions.
            self.gripper = self.task.robot.simulator.gripper
        with convert_system_exit(f"the agent {get_agent_name(setup)}"):
            return load_policy(
                setup.checkpoint,
                agent=setup.agent,
                network=setup.network,
                cell=self.cell,
                gripper=self.gripper,
                spec=self.spec,
                decoding=setup.decoding or "hard",
                device=setup.device,
                search=setup.search,
                task=setup.task,
                foresight=setup.foresight,
                steering=setup.steering,
            )

    @cached_property
    def task(self) -> Task:
        """The simulated task, on the back end of the setup."""
        setup = self.setup
        if setup.backend == REAL_BACKEND:
            raise InputError("--backend real has no simulator: use `pushgrasp pick` or `pushgrasp evaluate`")
        sensing = SensorConfig(
            self.get_mask_source(self.cases[0]), SensorModel() if setup.noise else None, setup.segmenter
        )
        with convert_system_exit(f"the back end {setup.backend}"):
            simulator = open_simulator(setup.backend, self.cell, setup.gui, setup.coppeliasim)
        return Task(simulator, sensing, same_colour=setup.same_colour)

    def get_mask_source(self, case: Case) -> MaskSource:
        """Return the mask source for `case`: the setup's, or "truth" if SegNet lacks its target class."""
        setup, scene = self.setup, case.source
        has_named_target = isinstance(scene, Scene) and get_target_name(scene) is not None
        is_unknown_class = (has_named_target or case.suite in EVERYDAY_SUITES) and setup.segmenter is None
        has_ground_truth = setup.backend != REAL_BACKEND and setup.task == "target"
        return "truth" if setup.masks == "segnet" and is_unknown_class and has_ground_truth else setup.masks

    def episode(
        self, case: Case, seed: int, record_snapshots: bool = False, detailed: int = DETAILED_STEP_COUNT
    ) -> Episode:
        """Call `run_episode` with the task and policy of this runner."""
        policy, task = self.policy, self.task
        task.sensing = replace(task.sensing, masks=self.get_mask_source(case))
        with convert_system_exit(f"the back end {self.setup.backend}"):
            return run_episode(task, policy, case, seed, record_snapshots=record_snapshots, detailed=detailed)

    def create_record(self, episode: Episode) -> dict[str, Any]:
        """Return the complete entry of `episode` in results.json."""
        fingerprint = compute_fingerprint(episode, self.setup, self.cell, self.get_mask_source(episode.case))
        identity = {"object": get_target_name(episode.scene), "fingerprint": fingerprint}
        return episode.to_json() | identity | self.evaluate_rules(episode)

    def evaluate_rules(self, rollout: Rollout) -> dict[str, Any]:
        """Return the record entries `spec` and `paths`, or none without rules.

        `spec` is the result of the rules on the executed motion, and `paths` is that motion for each action.
        """
        if self.spec is None:
            return {}
        from pushgrasp.safety.verdict import compute_verdict

        steps = [step_record.step for step_record in rollout.step_records]
        verdict = compute_verdict(self.spec, self.gripper, steps, self.cell)
        robustness = float(verdict.robustness) if np.isfinite(verdict.robustness) else None
        return {
            "spec": {"satisfied": bool(verdict.satisfied), "robustness": robustness},
            "paths": [
                simplify_path(step.motion.tip).round(4).tolist() if step.motion else [] for step in steps
            ],
        }

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *_: object) -> None:
        if "task" in vars(self):
            self.task.robot.simulator.close()


def get_target_name(scene: Scene) -> str | None:
    """Return the object name of the target, or None if it is an unnamed block or there is no target."""
    return scene.bodies[scene.target].name or None if isinstance(scene.target, int) else None


def _validate_setup(setup: Setup) -> None:
    if setup.decoding not in (None, "off") and setup.spec is None:
        raise InputError(f"--decoding {setup.decoding} requires --spec")
    if setup.target is not None and not setup.scenes:
        raise InputError(f"--target {setup.target} is an object index in a scene file, and requires --scenes")
    if setup.object_unit != Setup.object_unit and setup.objects is None:
        raise InputError(f"--object-unit {setup.object_unit} requires --objects")
