"""The environment `pushgrasp/PushGraspContinuous-v0`."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from pushgrasp.core.action import GRASP, PUSH, Action
from pushgrasp.core.errors import InputError
from pushgrasp.envs.heightmaps import HeightmapEnv


class ContinuousEnv(HeightmapEnv):
    """An action is (primitive, x, y, yaw / π) in [-1, 1]. A primitive above 0 grasps; any other pushes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.action_space = Box(-1, 1, (4,), np.float32)

    def _decode_action(self, action: Any) -> Action:
        if np.shape(action) != (4,) or not np.isfinite(action).all():
            raise InputError(f"an action must be four finite numbers (primitive, x, y, yaw), got {action!r}")
        primitive, x, y, normalized_yaw = np.clip(np.asarray(action, dtype=float), -1, 1)
        xy = self.grid.centre + (self.grid.high - self.grid.low) / 2 * (x, y)
        return self._create_action(GRASP if primitive > 0 else PUSH, xy, np.pi * normalized_yaw)
