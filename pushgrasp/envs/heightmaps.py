"""The base of the environments in which the learner observes heightmaps and selects a pose."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from gymnasium.spaces import Box

from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import MAX_HEIGHT_MM
from pushgrasp.agents.sampling.projection import project_to_feasible_actions
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import PUSH, PUSH_LENGTH, Action
from pushgrasp.envs.base import TableEnv

RESOLUTION = 0.004
"""The side of an observation pixel, in meters."""
_LOCAL_SIZE = 128
_MIN_OBJECT_HEIGHT = 0.008


class HeightmapEnv(TableEnv):
    """The observation is (H, W, 5) uint8, [y, x]: color, height in millimeters, and target mask.

    It covers the workspace, 112 × 112 pixels in the built-in cells. `options` are those of `TableEnv`.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.grid = replace(self.cell.workspace, resolution=RESOLUTION)
        """Converts between the observation's pixels and world positions."""
        self.observation_space = Box(0, 255, (*self.grid.shape, 5), np.uint8)
        self._space = ActionSpace(self.gripper, cell=self.cell, removals=True)

    def _encode_observation(self) -> np.ndarray:
        observation = self.view
        height = np.rint(1000 * np.nan_to_num(observation.height)).clip(0, MAX_HEIGHT_MM).astype(np.uint8)
        layers = (observation.color, height, observation.target * np.uint8(255))
        return np.dstack(
            [cv2.resize(layer, self.grid.shape[::-1], interpolation=cv2.INTER_AREA) for layer in layers]
        )

    def _create_action(self, primitive: int, xy: np.ndarray, yaw: float) -> Action:
        """Return the lowest action at the world point `xy`, above the objects if it does not fit."""
        observation, stroke = self.view, PUSH_LENGTH * (primitive == PUSH)
        local = LocalHeightmap.from_observation(
            observation, observation.height > _MIN_OBJECT_HEIGHT, xy, _LOCAL_SIZE, self.cell
        )
        arrays = (np.array([value]) for value in (primitive, xy, yaw, stroke))
        return project_to_feasible_actions(self._space, local, observation.workspace, *arrays)[0][0]
