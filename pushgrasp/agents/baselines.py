"""The agents that learn nothing."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.heuristics import compute_edge_penalty
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Choice
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.rotations import TARGET_LEVEL
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.situation import Situation
from pushgrasp.core.action import GRASP, PUSH, REMOVE

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield


class RandomPolicy(MappingPolicy):
    """Selects a random primitive, pixel and rotation near the target."""

    def score(self, grid: ActionGrid) -> np.ndarray:
        return self.rng.random(grid.shape, dtype=np.float32)

    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        return np.where(situation.available, np.log(self.rng.random(len(situation.best))), -np.inf), None


class BlindGraspPolicy(RandomPolicy):
    """Grasps the target at random, without collision checks. Its failures validate the physics."""

    def score(self, grid: ActionGrid) -> np.ndarray:
        return super().score(grid) + (grid.crops[..., 4] / np.float32(TARGET_LEVEL)).round(1) * 100 - 100


class ScriptedPolicy(MappingPolicy):
    """Grasps where the fingers fit best. Otherwise it removes the nearest object, or pushes at random."""

    def score(self, grid: ActionGrid) -> np.ndarray:
        logits, offsets = self.rng.random(grid.shape, dtype=np.float32), grid.config.offsets
        logits[PUSH] -= (np.abs(offsets) > 0.03)[:, None] | (offsets > 0)
        logits[GRASP:] = grid.grasp_logits[GRASP:] - 50 * np.hypot(offsets, offsets[:, None])
        for is_feasible, grasp_map in zip(grid.feasible[GRASP], logits[GRASP], strict=True):
            grasp_map += cv2.distanceTransform(is_feasible.view(np.uint8), cv2.DIST_L2, 3)
        return logits

    def apply_penalties(
        self, candidates: ScoredCandidates, vertical_grid: ActionGrid, history: EpisodeHistory
    ) -> ScoredCandidates:
        penalty = compute_edge_penalty(
            vertical_grid.workspace, vertical_grid.local.center, candidates.actions
        )
        candidates = candidates.add_value_offsets(-penalty)
        return super().apply_penalties(candidates, vertical_grid, history)

    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        # A distant or uncertain removal ranks below a push, and so does a third consecutive grasp.
        has_good_removal = situation.best[REMOVE:] > 0.15
        may_grasp = self.history.failed_grasps < 2
        preference = (-20.0, 0.0 if may_grasp else -40.0, *np.where(has_good_removal, -10.0, -30.0))
        return np.where(situation.available, preference, -np.inf), None


class PlannerPolicy(ScriptedPolicy):
    """`ScriptedPolicy` with its pushes rescored by the planar model."""

    foresight = True


BASELINES: dict[str, type[MappingPolicy]] = {
    "random": RandomPolicy,
    "blind-grasp": BlindGraspPolicy,
    "scripted": ScriptedPolicy,
    "planner": PlannerPolicy,
}


def create_baseline(
    name: str, space: ActionSpace, shield: Shield | None = None, search: str | Path = "belief"
) -> MappingPolicy:
    """Return the agent `BASELINES[name]` for the gripper, cell and tilt limit of `space`."""
    uses_masks = issubclass(BASELINES[name], ScriptedPolicy)
    space = replace(space, geometric_masks=uses_masks, pushes=name != "blind-grasp", removals=True)
    return BASELINES[name](space, shield, search)
