"""The immutable record of what one episode has executed, and of what has changed since."""

from dataclasses import dataclass, field, replace

from pushgrasp.agents.search import SearchMemory
from pushgrasp.core.action import Action
from pushgrasp.core.observation import Observation

MAX_RECORD_COUNT = 20
_MAX_CHANGED_AREA = 0.02
"""Square meters of heightmap change after which an action no longer describes the scene."""


@dataclass(frozen=True)
class ActionRecord:
    """An executed action."""

    action: Action
    changed_area: float = 0.0
    """Square meters of heightmap that have changed since the action began."""


@dataclass(frozen=True, eq=False)
class EpisodeHistory:
    """Everything that a decision may depend on, besides the current observation."""

    records: tuple[ActionRecord, ...] = ()
    """The latest actions, oldest first."""
    pushes: int = 0
    """The number of pushes and removals while the target was visible."""
    failed_grasps: int = 0
    """The number of consecutive grasps. A grasp that is followed by another decision has failed."""
    search_memory: SearchMemory = field(default_factory=SearchMemory)
    last_observation: Observation | None = None
    """The observation before the last action, until `add_observation` has measured that action's effect."""

    def add_observation(self, observation: Observation) -> EpisodeHistory:
        """Return the history with the change that `observation` shows added to every record."""
        if self.last_observation is None:
            return self
        area = observation.compute_changed_area(self.last_observation)
        records = (ActionRecord(record.action, record.changed_area + area) for record in self.records)
        recent = tuple(record for record in records if record.changed_area < _MAX_CHANGED_AREA)
        return replace(self, records=recent[-MAX_RECORD_COUNT:], last_observation=None)

    def add_action(self, observation: Observation, action: Action) -> EpisodeHistory:
        """Return the history after `action`, which was executed after `observation`."""
        # A caller may overwrite its arrays in place for the next observation.
        snapshot = Observation(
            observation.workspace, observation.height.copy(), observation.color, observation.target
        )
        history = replace(self, records=(*self.records, ActionRecord(action)), last_observation=snapshot)
        if not observation.target.any():
            return history
        if action.primitive == "grasp":
            return replace(history, failed_grasps=self.failed_grasps + 1)
        return replace(history, pushes=self.pushes + 1, failed_grasps=0)
