"""The Gymnasium environment `pushgrasp/PushGrasp-v0`."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from pushgrasp.agents.clearing import segment_objects
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.rotations import YAWS, compute_workspace_indices, resample_to_workspace
from pushgrasp.agents.search import Search, SearchMemory
from pushgrasp.core.action import PUSH, ROTATIONS, Action
from pushgrasp.core.errors import NoActionError
from pushgrasp.envs.heightmaps import HeightmapEnv


class PixelEnv(HeightmapEnv):
    """An action is a flat index into `action_shape`: [primitive, rotation, row, column] of the observation.

    The mask marks the feasible actions near the target, but any other action is executed too. A cell with a
    discard position has removal as a third primitive.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.action_shape = (len(self.task.cell.primitives), ROTATIONS, *self.grid.shape)
        self.action_space = Discrete(int(np.prod(self.action_shape)))
        self._grids: list[tuple[ActionGrid, np.ndarray]] = []
        self._mask = np.ones(self.action_shape, dtype=bool)

    def action_masks(self) -> np.ndarray:
        """Return the (N,) action mask, which is never all false. sb3-contrib's MaskablePPO calls this."""
        return self._mask.ravel()

    def _get_info(self) -> dict[str, Any]:
        return {"action_mask": self.action_masks().astype(np.int8)}

    def _encode_observation(self) -> np.ndarray:
        self._grids, self._mask = [], np.zeros(self.action_shape, dtype=bool)
        for grid in self._sample_grids():
            pixels = compute_workspace_indices(
                grid.local.center, grid.config.resolution, grid.config.size, self.grid
            )
            self._grids.append((grid, pixels))
            self._mask |= resample_to_workspace(grid.feasible, pixels, False)
        if not self._mask.any():
            self._mask[PUSH] = True
        return super()._encode_observation()

    def _sample_grids(self) -> list[ActionGrid]:
        """Return the grid around the target or its estimate; in clearing, one around each object."""
        observation = self.view
        if self.clearing:
            masks = segment_objects(observation, self.task.cell)
            return [self._space.grid(replace(observation, target=mask)) for mask in masks]
        if observation.target.any():
            return [self._space.grid(observation)]
        try:
            _, estimate = Search(cell=self.task.cell).locate_target(observation, SearchMemory())
        except NoActionError:
            return []
        return [self._space.grid(observation, estimate)]

    def _decode_action(self, action: Any) -> Action:
        primitive, rotation, row, column = np.unravel_index(
            self._validate_discrete_action(action), self.action_shape
        )
        for grid, pixels in self._grids:
            # The gripper is known to fit at the nearest pixel of the rotated crop, which is within 3 mm.
            pixel = pixels[rotation, row, column]
            if pixel >= 0 and grid.feasible[primitive].flat[pixel]:
                return grid.get_action(primitive * grid.feasible[PUSH].size + pixel)
        return self._create_action(int(primitive), self.grid.to_world((row, column)), YAWS[rotation])
