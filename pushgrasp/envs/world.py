"""The action-level interface that a simulator, a benchmark and a real robot all implement."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.motion import Motion
from pushgrasp.core.observation import Observation

Outcome = Literal["success", "out of actions", "pushed out", "exploded", "refused"]


def _create_unknown_position() -> np.ndarray:
    return np.full(3, np.nan)


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """One action and its result. A `World` leaves the fields that it cannot measure at their defaults."""

    action: Action
    outcome: Outcome | None = None
    """How the episode ended, or None if it continues."""
    grasped: bool = False
    """Whether the target alone was lifted; in clearing, whether any one object alone was."""
    fault: str | None = None
    """Why the action was aborted: `blocked` (the guard stopped the approach), `jammed` (the force limit ended
    the push), `collided` (a link touched a fixture), `unreachable` or `exploded` (the solver failed)."""
    taken: tuple[int, ...] = ()
    """The indices of the objects that were removed from the scene."""
    taken_names: tuple[str, ...] = ()
    """The display name of each object in `taken`."""
    hit_names: tuple[str, ...] = ()
    """What stopped the robot, if anything: an object's display name, `fixture[N]` from 1, or `the table`."""
    motion: Motion | None = None
    """The measured trajectory of the gripper."""
    target_before: np.ndarray = field(default_factory=_create_unknown_position)
    """The target's world position before the action, shape (3,); NaN if unknown."""
    target_after: np.ndarray = field(default_factory=_create_unknown_position)
    """The same after the action."""
    slip: float = 0.0
    """The largest displacement of a vertex of the lifted target relative to the gripper, in meters."""
    hit_fixture: bool = False
    """Whether the robot touched a fixture."""

    @property
    def lifted_target(self) -> bool:
        """Whether this action ended the episode with a successful grasp."""
        return self.grasped and self.outcome == "success"


class World(Protocol):
    """The environment of one episode, already reset."""

    def observe(self) -> Observation:
        """Return the policy's current observation."""

    def execute(self, action: Action) -> Step:
        """Execute `action`, and return its result and whether the episode has ended."""
