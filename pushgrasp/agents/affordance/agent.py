"""The default agent and its learned baselines."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.agents.affordance.selector import compute_primitive_log_probs
from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Choice
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.situation import Situation

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield


class LearnedPolicy(MappingPolicy):
    """Runs `model` on `device`, with the gripper, cell and tilt limit of `space`.

    The other arguments are those of `load_policy`.
    """

    def __init__(
        self,
        model: AgentModel,
        space: ActionSpace,
        device: torch.device,
        shield: Shield | None = None,
        search: str | Path = "belief",
        foresight: bool = False,
    ) -> None:
        config = model.config
        self.model, self.predictor = model, AffordancePredictor(model, device)
        self.max_value, self.foresight = config.max_value, foresight and config.predicts_probabilities
        self.has_grasp_probabilities = model.grasp_scorer is not None
        self.repetition_parameters = model.repetition_parameters.numpy()
        self.retry_penalty = float(model.retry_penalty)
        super().__init__(config.configure_space(space), shield, search, config.heuristics)

    def rank_grasps(self, grid: ActionGrid) -> ActionGrid:
        return self.predictor.rank_grasps(grid)

    def score(self, grid: ActionGrid) -> np.ndarray:
        return self.predictor.predict_dense_logits(grid)

    def score_vertical_grid(self, grid: ActionGrid) -> tuple[ScoredCandidates, np.ndarray]:
        return self.predictor.score_all_rotations(grid)

    def score_tilted_grids(self, grids: list[ActionGrid]) -> list[ScoredCandidates]:
        return self.predictor.score_best_rotations(grids)

    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        return compute_primitive_log_probs(self.model, situation)
