"""The Gymnasium environment `pushgrasp/PushOrGrasp-v0`."""

from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.registry import load_policy, read_checkpoint_cell
from pushgrasp.agents.situation import FEATURES, REMOVAL_FEATURES
from pushgrasp.core.action import REMOVE, Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.envs.base import TableEnv

_FEATURE_BOUND = 4.0


class ChoosingEnv(TableEnv):
    """The learner replaces DQAC: it observes `FEATURES`, and selects the best push (0) or grasp (1).

    In a cell with a discard position it also observes `REMOVAL_FEATURES`, and may select a removal (2).
    If the selected primitive has no feasible action, the first one that has is executed.
    """

    def __init__(
        self,
        *,
        checkpoint: str | Path | None = None,
        cell: str | Path | Cell | None = None,
        gripper: str | Gripper | None = None,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        if options.get("task") == "clear":
            raise InputError('PushOrGrasp-v0 needs a target; use another environment for task="clear"')
        super().__init__(cell=cell or read_checkpoint_cell(checkpoint), gripper=gripper, **options)
        policy = load_policy(checkpoint, cell=self.cell, device=device)
        if not isinstance(policy, MappingPolicy):
            raise InputError(f"checkpoint {checkpoint} holds an agent without affordance maps")
        primitive_count = policy.space.primitive_count
        feature_count = len(FEATURES) + (primitive_count > REMOVE) * len(REMOVAL_FEATURES)
        self._policy, self._available = policy, np.ones(primitive_count, dtype=bool)
        self.observation_space = Box(-_FEATURE_BOUND, _FEATURE_BOUND, (feature_count,), np.float32)
        self.action_space = Discrete(primitive_count)

    def action_masks(self) -> np.ndarray:
        """Return the (P,) mask of the primitives that have a feasible action."""
        return self._available.copy()

    def _get_info(self) -> dict[str, Any]:
        return {"action_mask": self._available.astype(np.int8)}

    def _reset_episode_state(self) -> None:
        self._policy.reset()

    def _encode_observation(self) -> np.ndarray:
        self._state = self._policy.evaluate_state(self.view, self._policy.history)
        self._available = self._state.situation.available
        return self._state.situation.features.copy()

    def _encode_terminal_observation(self) -> np.ndarray:
        return np.zeros(self.observation_space.shape or (), np.float32)

    def _decode_action(self, action: Any) -> Action:
        primitive = self._validate_discrete_action(action)
        primitive = primitive if self._available[primitive] else int(self._available.argmax())
        return self._policy.commit_action(self._state, primitive).action
