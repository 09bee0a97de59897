"""The episode loop, which evaluation, validation, collection, the viewer and a real robot all use."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pushgrasp.agents.policy import Decision, Policy
from pushgrasp.core.action import Action
from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.envs.task import Task
from pushgrasp.envs.world import Outcome, Step, World
from pushgrasp.evaluation.failures import classify_failure
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Case, SeedStream

if TYPE_CHECKING:
    from pushgrasp.sim.arm import Snapshot

DETAILED_STEP_COUNT = 20
"""The number of initial steps that keep their observation and maps, which take over 1 MB per step."""
MAX_STEPS_WITH_FRAMES = 5
"""The number of initial steps that also keep their camera frames, which take several MB per step."""


@dataclass(frozen=True, eq=False)
class StepRecord:
    """The observation, decision and result of one step."""

    observation: Observation | None
    """None after the episode's detailed steps, in which case `decision` has no maps either."""
    decision: Decision
    decision_ms: float
    step: Step
    frames: list[Frame] = field(default_factory=list)
    """The camera frames, in the first `MAX_STEPS_WITH_FRAMES` steps."""
    poses: np.ndarray = field(default_factory=lambda: np.empty((0, 7)))
    """(N, 7) the ground-truth object poses before the action, in a simulator."""
    snapshot_count: int = 0
    """The number of snapshots that the episode had recorded when this action ended."""
    is_target_visible: bool = True
    """Whether the target mask of the observation had any pixel."""

    def to_json(self) -> dict[str, Any]:
        """Return the entry of this step in an episode's `actions` in results.json."""
        step = self.step
        return {
            **step.action.to_json(),
            "value": self.decision.value,
            "target_visible": self.is_target_visible,
            "grasped": step.grasped,
            "fault": step.fault,
            "taken": list(step.taken),
            "taken_names": list(step.taken_names),
            "hit_names": list(step.hit_names),
            "hit_fixture": step.hit_fixture,
        }


@dataclass(eq=False, kw_only=True)
class Rollout:
    """The steps and the outcome of one episode in any `World`."""

    step_records: list[StepRecord] = field(default_factory=list)
    outcome: Outcome = "refused"
    refusal: str | None = None
    last_observation: Observation | None = None
    """The observation after the last action, or None after a success."""

    def to_record(self, action_limit: int, clearing: bool = False) -> dict[str, Any]:
        """Return the record that `summarise` reads. A failed episode counts as `action_limit` actions."""
        actions, success = (
            [step_record.to_json() for step_record in self.step_records],
            self.outcome == "success",
        )
        return {
            "actions": actions,
            "outcome": self.outcome,
            "success": success,
            "failure_reason": classify_failure(self.outcome, actions, has_target=not clearing),
            "counted_actions": len(actions) if success else action_limit,
            "refusal": self.refusal,
            "objects": sum(len(action["taken"]) for action in actions) if clearing else None,
        }


@dataclass(eq=False)
class Episode(Rollout):
    """A simulated rollout of one round of `case`."""

    case: Case
    seed: int
    scene: Scene
    """The scene as it was loaded: settled, colored and with its target selected."""
    sampled_scene: Scene
    """The first draw of the scene, before any physics."""
    draw_count: int = 1
    """The number of draws until the scene settled with an eligible target."""
    snapshots: list[Snapshot] | None = None
    """The simulator states that were recorded for an animation."""

    def to_json(self) -> dict[str, Any]:
        """Return the entry of this episode in results.json."""
        record = self.to_record(self.case.limits.total, clearing=self.scene.target is None)
        return {"suite": self.case.suite, "scene": self.case.name, "seed": self.seed, **record}


@contextmanager
def convert_system_exit(caller: str) -> Iterator[None]:
    """Raise `InputError` if user code, which `caller` describes, raises `SystemExit` in the block.

    Otherwise `sys.exit(0)` in an agent would end the command with exit code 0 and incomplete results.
    """
    try:
        yield
    except SystemExit as error:
        raise InputError(
            f"{caller} called sys.exit({error.code!r}); to end an episode, raise pushgrasp.NoActionError"
        ) from error


def play(
    world: World,
    policy: Policy,
    first_observation: Observation | None = None,
    *,
    confirm: Callable[[Observation, Decision], bool] | None = None,
    on_step: Callable[[StepRecord], None] | None = None,
    detailed: int = DETAILED_STEP_COUNT,
) -> Rollout:
    """Observe, decide and execute until `world` ends the episode or `policy` has no action.

    Args:
        world: A world that is set up for this episode. It enforces the action limit.
        policy: A policy that has been reset.
        first_observation: The first observation, if `world` has already produced it.
        confirm: Called with each observation and decision before execution. If it returns False, the
            episode ends with the outcome "refused".
        on_step: Called with the complete record of each step after execution.
        detailed: The number of initial steps that keep their observation and maps, which bounds memory.
    """
    rollout = Rollout()
    observation = world.observe() if first_observation is None else first_observation
    while True:
        rollout.last_observation, start_time = observation, time.perf_counter()
        try:
            decision = _request_decision(policy, observation)
        except NoActionError as error:
            rollout.refusal = str(error)
            return rollout
        decision_ms = 1000 * (time.perf_counter() - start_time)
        if confirm is not None and not confirm(observation, decision):
            rollout.refusal = "the action was not confirmed"
            return rollout
        is_target_visible = bool(observation.target.any())
        step = world.execute(decision.action)
        step_record = StepRecord(
            observation, decision, decision_ms, step, is_target_visible=is_target_visible
        )
        if on_step is not None:
            on_step(step_record)
        if len(rollout.step_records) >= detailed:
            reduced_decision = Decision(decision.action, choice=decision.choice, value=decision.value)
            step_record = replace(step_record, observation=None, decision=reduced_decision)
        rollout.step_records.append(step_record)
        if step.outcome is not None:
            rollout.outcome = step.outcome
            rollout.last_observation = None if step.outcome == "success" else world.observe()
            return rollout
        observation = world.observe()


def run_episode(
    task: Task,
    policy: Policy,
    case: Case,
    seed: int,
    stream: SeedStream = SeedStream.TEST,
    record_snapshots: bool = False,
    detailed: int = DETAILED_STEP_COUNT,
) -> Episode:
    """Set up one round of `case` in the simulated `task`, and `play` it with `policy`.

    `case`, `seed` and the random `stream` determine the episode. With `record_snapshots`, simulator states
    are recorded for an animation, which does not change the result. Only the first `detailed` steps keep
    their observation, maps and recorded states.
    """
    sampled_scene, rng = case.draw(seed, stream)
    with convert_system_exit(f"the agent {type(policy).__name__}"):
        policy.reset(int(rng.integers(2**31)))
    observation = task.reset(sampled_scene, case.limits, rng)
    scene, world = task.robot.scene, _RecordingWorld(task, record_snapshots, detailed)
    rollout = play(world, policy, observation, detailed=detailed)
    rollout.step_records = [
        replace(step_record, **state)
        for step_record, state in zip(rollout.step_records, world.states, strict=True)
    ]
    return Episode(case, seed, scene, sampled_scene, task.draw_count, world.snapshots, **vars(rollout))


def _request_decision(policy: Policy, observation: Observation) -> Decision:
    """Return `policy.decide(observation)`, validated."""
    name = type(policy).__name__
    with convert_system_exit(f"the agent {name}"):
        decision = policy.decide(observation)
    if not isinstance(decision, Decision) or not isinstance(decision.action, Action):
        raise InputError(f"{name}.decide must return Decision(Action(...)), got {decision!r:.80}")
    return decision


class _RecordingWorld:
    """A `World` that wraps a simulated task and records the simulator's state at each action."""

    def __init__(self, task: Task, record_snapshots: bool, detailed_step_count: int) -> None:
        self._task, self._detailed_step_count, self.observe = task, detailed_step_count, task.observe
        self.snapshots: list[Snapshot] | None = [] if record_snapshots else None
        self.states: list[dict[str, Any]] = []

    def execute(self, action: Action) -> Step:
        task, step_index = self._task, len(self.states)
        is_detailed = step_index < self._detailed_step_count
        frames = task.observation_builder.frames if is_detailed and step_index < MAX_STEPS_WITH_FRAMES else []
        poses = task.robot.poses
        task.robot.arm.recorded_snapshots = self.snapshots if is_detailed else None
        step = task.execute(action)
        self.states.append({"frames": frames, "poses": poses, "snapshot_count": len(self.snapshots or ())})
        return step
