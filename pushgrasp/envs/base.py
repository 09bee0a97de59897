"""The base class of the Gymnasium environments: scenes, reward and termination."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np

from pushgrasp.cells.loading import load_cell
from pushgrasp.core.action import Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError, NoActionError, create_choice_error
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.importing import get_import_name
from pushgrasp.core.observation import Observation
from pushgrasp.envs.cases import build_cases
from pushgrasp.envs.sensing import MaskSource, SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.envs.world import Outcome
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.suites import EVERYDAY_SUITES, SeedStream, get_default_cell_name
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.sim.rendering import render_frame
from pushgrasp.sim.simulator import DEFAULT_BACKEND, Simulator, find_backend, open_simulator

_MAX_RESET_ATTEMPTS = 20
_GENERATED_OBJECT_COUNT = 200


class TableEnv(gymnasium.Env[np.ndarray, Any], ABC):
    """The reward is 1 for lifting the target, or in clearing any one object, and otherwise 0.

    Reaching the action limit truncates an episode. Every other outcome terminates it.

    Args:
        suite: A suite's name; by default packed, or heap if `objects` is given.
        scenes: Scene files, which replace the suite.
        target: The index of the target's object line, in files that name no target.
        objects: A directory of URDF, MJCF or mesh files, which replace the generated everyday objects.
        object_unit: The length unit of the bare meshes in `objects`.
        task: Lift the target, or clear the table.
        max_actions: Replaces the suite's action limit.
        cell: A name, a TOML file or a `Cell`; by default tote for the tote suites, and otherwise paper.
        gripper: A preset, a JSON file or a `Gripper`, which replaces the cell's.
        backend: A simulator's name, or a user's class or its "module:Name".
        masks: "exact" renders ground-truth heightmaps; the others use the cell's cameras.
        segmenter: SegNet weights for `masks="segnet"`.
        noise: Add the sensor model's noise.
        render_mode: None or "rgb_array".
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012 (Gymnasium's own attribute)

    def __init__(
        self,
        *,
        suite: str | None = None,
        scenes: Sequence[str | Path] = (),
        target: int | None = None,
        objects: str | Path | None = None,
        object_unit: ObjectUnit = "m",
        task: Literal["target", "clear"] = "target",
        max_actions: int | None = None,
        cell: str | Path | Cell | None = None,
        gripper: str | Gripper | None = None,
        backend: str | Callable[[Cell], Simulator] = DEFAULT_BACKEND,
        masks: MaskSource = "exact",
        segmenter: str | Path | None = None,
        noise: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise create_choice_error("render mode", render_mode, ("rgb_array",))
        files = [scenes] if isinstance(scenes, str | Path) else scenes
        suites = [] if files else [suite or ("packed" if objects is None else "heap")]
        self.cell = load_cell(cell or get_default_cell_name(suites), gripper)
        self.render_mode, self.gripper, self.clearing = render_mode, self.cell.gripper, task == "clear"
        self._backend = get_import_name(backend) if callable(backend) else backend
        find_backend(self._backend)
        is_everyday = any(name in EVERYDAY_SUITES for name in suites)
        if objects is not None and not is_everyday:
            raise InputError(f"`objects` is for the suites {', '.join(EVERYDAY_SUITES)}")
        # The training stream excludes evaluation's objects, so that a learner can be tested on those.
        pool = objects or (
            generate_objects(SeedStream.TRAINING.create_rng(0), _GENERATED_OBJECT_COUNT)
            if is_everyday
            else None
        )
        self._cases = build_cases(
            self.cell,
            suites,
            files,
            target=target,
            objects=pool,
            object_unit=object_unit,
            task=task,
            max_actions=max_actions,
        )
        self._sensing = SensorConfig(
            masks, SensorModel() if noise else None, Path(segmenter) if segmenter else None
        )
        self._is_running = False

    @cached_property
    def task(self) -> Task:
        """The task, whose simulator is opened on first use and again after `close`."""
        return Task(open_simulator(self._backend, self.cell), self._sensing)

    @property
    def view(self) -> Observation:
        """The full-resolution observation, which is the input of a `Policy`."""
        return self.task.last_observation

    @abstractmethod
    def _encode_observation(self) -> np.ndarray:
        """Return the Gymnasium observation of `self.view`. `NoActionError` ends the episode."""

    @abstractmethod
    def _decode_action(self, action: Any) -> Action:
        """Return the `Action` for an element of the action space."""

    def _reset_episode_state(self) -> None:
        """Reset the subclass's state for a new episode."""

    def _encode_terminal_observation(self) -> np.ndarray:
        """Return the observation of a terminated episode."""
        return self._encode_observation()

    def _get_info(self) -> dict[str, Any]:
        """Return the subclass's additional entries of `info`."""
        return {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._is_running = False
        for _ in range(_MAX_RESET_ATTEMPTS):
            case = self._cases[self.np_random.integers(len(self._cases))]
            scene, rng = case.draw(int(self.np_random.integers(2**63)), SeedStream.TRAINING)
            self.task.reset(scene, case.limits, rng)
            self._reset_episode_state()
            try:
                observation = self._encode_observation()
            except NoActionError as error:
                last_error = error
                continue
            self._is_running = True
            return observation, {"scene": case.name, **self._get_info()}
        raise NoActionError(f"none of {_MAX_RESET_ATTEMPTS} scenes allows a first action: {last_error}")

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._is_running:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset()")
        step = self.task.execute(self._decode_action(action))
        self.task.observe()
        outcome: Outcome | None = step.outcome
        try:
            observation = (
                self._encode_observation()
                if outcome in (None, "out of actions")
                else self._encode_terminal_observation()
            )
        except NoActionError:
            observation, outcome = self._encode_terminal_observation(), outcome or "refused"
        self._is_running, truncated = outcome is None, outcome == "out of actions"
        info = {
            "primitive": step.action.primitive,
            "position": np.array(step.action.position),
            "yaw": step.action.yaw,
            "fault": step.fault or "",
            "outcome": outcome or "",
            "is_success": outcome == "success",
        }
        return (
            observation,
            float(step.grasped),
            not self._is_running and not truncated,
            truncated,
            info | self._get_info(),
        )

    def render(self) -> Any:
        """Return the (H, W, 3) uint8 image of the cell's last camera, which is at 45° in built-in cells."""
        if self.render_mode is None:
            return None
        return render_frame(self.task.robot.surfaces, self.cell.cameras[-1]).color

    def close(self) -> None:
        self._is_running = False
        if "task" in vars(self):
            vars(self).pop("task").robot.simulator.close()

    def _validate_discrete_action(self, action: Any) -> int:
        """Return a discrete `action` as an integer, or raise `InputError` if it is not in the space."""
        if np.size(action) != 1 or not self.action_space.contains(index := np.asarray(action).item()):
            raise InputError(f"the action {action!r} is not in {self.action_space}")
        return int(index)
