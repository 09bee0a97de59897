"""Receding-horizon control."""

from collections import deque
from collections.abc import Callable, Sequence

from pushgrasp.networks.diffusion.policy import Horizons


class RecedingHorizon[Input, Step]:
    """Calls `plan` on the last To observations of one episode, and returns Ta steps of each plan."""

    def __init__(self, horizons: Horizons, plan: Callable[[list[Input]], Sequence[Step]]) -> None:
        self._horizons, self._plan = horizons, plan
        self._observations: deque[Input] = deque(maxlen=horizons.observed)
        self._pending_steps: deque[Step] = deque()

    def step(self, observation: Input) -> Step:
        """Return the next step. The first observation is repeated to fill the observation window."""
        self._observations.extend([observation] * (1 if self._observations else self._horizons.observed))
        return self._pending_steps.popleft() if self._pending_steps else self.replan()

    def replan(self) -> Step:
        """Discard the rest of the current plan, and return the first step of a new one."""
        self._pending_steps = deque(self._plan(list(self._observations))[: self._horizons.executed])
        return self._pending_steps.popleft()

    def clone(self, plan: Callable[[list[Input]], Sequence[Step]]) -> RecedingHorizon[Input, Step]:
        """Return an independent copy that calls `plan`."""
        horizon = RecedingHorizon(self._horizons, plan)
        horizon._observations, horizon._pending_steps = self._observations.copy(), self._pending_steps.copy()
        return horizon
