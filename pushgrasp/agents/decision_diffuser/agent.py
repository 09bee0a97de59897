"""The `decision-diffuser` agent: pushes come from diffused state plans, and grasps from the default agent."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch.nn import functional

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.agents.decision_diffuser.conditions import SIDES, Conditions
from pushgrasp.agents.decision_diffuser.model import DecisionDiffuserConfig, DecisionDiffuserModel
from pushgrasp.agents.decision_diffuser.states import StateTracker
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.lookahead import extract_footprints, find_best_in_lanes
from pushgrasp.agents.mapping import EvaluatedState, MappingPolicy
from pushgrasp.agents.policy import Choice, Decision
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.situation import Situation
from pushgrasp.agents.steering import Steering
from pushgrasp.core.action import GRASP, PUSH, REMOVE, ROTATIONS, Action, ActionBatch
from pushgrasp.core.observation import Observation
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.sim.planar.footprints import Footprints
from pushgrasp.sim.planar.push_values import evaluate_pushes
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, load_module_state, load_tensors

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield

_SATURATED_LOGIT = 20.0
_LATERAL_OFFSETS = (-0.003, 0.003)
"""Meters by which the best pushes are shifted, to test their robustness."""


class DecisionDiffuserAgent(MappingPolicy):
    """Scores pushes with `planner`, and grasps with `grasp_model`, whose push map serves only the search.

    With `foresight`, the planar model tests the best planned pushes against the constraints, if any.
    """

    has_grasp_probabilities = True

    def __init__(
        self,
        planner: DecisionDiffuserModel,
        grasp_model: AgentModel,
        space: ActionSpace,
        sampler: Sampler,
        conditions: Conditions,
        guidance: float,
        shield: Shield | None = None,
        search: str | Path = "belief",
        foresight: bool = False,
    ) -> None:
        self._device = next(planner.parameters()).device
        self._planner, self._config, self._conditions = planner, planner.config, conditions
        self._predictor = AffordancePredictor(grasp_model, self._device)
        self._uses_lookahead = foresight and bool(conditions.constraints)
        self._sampler = replace(sampler, temperature=planner.config.temperature)
        self._condition_vectors, self._guidance_weights = (
            part.to(self._device) for part in conditions.encode(guidance)
        )
        self.repetition_parameters = grasp_model.repetition_parameters.numpy()
        # The planned states describe a top-down view.
        space = grasp_model.config.configure_space(replace(space, max_tilt=0.0))
        super().__init__(space, shield, search, grasp_model.config.heuristics)

    def reset(self, seed: int = 0) -> None:
        super().reset(seed)
        self._generator = torch.Generator(self._device).manual_seed(seed)
        self._tracker = StateTracker()
        self._states: tuple[np.ndarray, ...] = ()
        self._observation: Observation | None = None
        self._samples: ActionBatch | None = None

    def clone(self) -> Self:
        policy = super().clone()
        policy._generator, policy._tracker = self._generator.clone_state(), copy.copy(self._tracker)
        return policy

    def record_action(self, observation: Observation, action: Action) -> None:
        if observation.target.any() and not (grid := self.space.grid(observation)).is_target_occluded:
            self._append_state(observation, grid)
        super().record_action(observation, action)

    def evaluate_state(
        self, observation: Observation, history: EpisodeHistory, target_estimate: np.ndarray | None = None
    ) -> EvaluatedState:
        self._observation, self._samples = observation, None
        try:
            return super().evaluate_state(observation, history, target_estimate)
        finally:
            self._observation = None

    def select_action(self, state: EvaluatedState, primitive: int | None = None) -> Decision:
        return replace(super().select_action(state, primitive), samples=self._samples)

    def rank_grasps(self, grid: ActionGrid) -> ActionGrid:
        return self._predictor.rank_grasps(grid)

    def score(self, grid: ActionGrid) -> np.ndarray:
        if grid.is_target_occluded:
            return self._predictor.predict_dense_logits(grid)
        if self._observation is not None and not grid.has_candidates(GRASP):
            logits = np.full(grid.shape, -_SATURATED_LOGIT, np.float32)
        else:
            logits = self._predictor.predict_dense_logits(grid)
        if self._observation is None:
            # Outside a decision, as in the viewer, there is no plan for the push map to show.
            logits[PUSH] = -_SATURATED_LOGIT
            return logits
        self._append_state(self._observation, grid)
        log_probs = self._plan_pushes(grid.config.offsets)
        best = np.where(grid.feasible[PUSH], log_probs, -np.inf).reshape(len(log_probs), -1).argmax(axis=1)
        self._samples = grid.get_actions(best) if grid.has_candidates(PUSH) else None
        # The push with the best score over all plans has the logit 0.
        logits[PUSH] = log_probs.mean(axis=0)
        logits[PUSH] -= logits[PUSH].max()
        if self._uses_lookahead:
            logits[PUSH] = self._rescore_pushes(grid, logits[PUSH])
        return logits

    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        may_grasp = not self._states or self._conditions.is_target_positioned(self._states[-1])
        may_grasp |= self.history.pushes >= self._config.max_push_count
        preference = np.full(len(situation.best), -_SATURATED_LOGIT)
        preference[GRASP if may_grasp and situation.best[GRASP] >= self._config.grasp_threshold else PUSH] = (
            0.0
        )
        # No plan contains a removal, so that has the lowest priority.
        preference[REMOVE:] *= 2
        return np.where(situation.available, preference, -np.inf), None

    def _append_state(self, observation: Observation, grid: ActionGrid) -> None:
        """Keep the last `history` states. The first is repeated to fill that window."""
        state, length = self._tracker.encode_state(observation, grid.local), self._config.history
        self._states = (*self._states, state)[-length:] if self._states else (state,) * length

    def _rescore_pushes(self, grid: ActionGrid, planned_logits: np.ndarray) -> np.ndarray:
        """Return (16, S, S) logits: simulated values for the best planned lanes, and lower ones elsewhere."""
        footprints = extract_footprints(grid.local, self.heuristics.foresight)
        if footprints is None or not grid.has_candidates(PUSH):
            return planned_logits
        masked = np.where(grid.feasible[PUSH], planned_logits, -np.inf)
        pixels = find_best_in_lanes(masked)
        pixels = pixels[np.argsort(-masked.take(pixels))[: self._config.lookahead_lane_count]]
        pixels = pixels[grid.feasible.take(pixels)]
        values = self._simulate_pushes(grid, footprints, pixels)
        # A push that narrowly misses a neighbor in the model may hit it, so the best are also tested shifted.
        best = np.argsort(-values)[: len(pixels) // 6 + 1]
        pixels = pixels[best]
        shifted = sum(self._simulate_pushes(grid, footprints, pixels, offset) for offset in _LATERAL_OFFSETS)
        log_values = np.log((values[best] + shifted).clip(1e-6) / (1 + len(_LATERAL_OFFSETS)))
        logits = planned_logits - _SATURATED_LOGIT
        logits.flat[pixels] = log_values + self._config.plan_weight * planned_logits.take(pixels)
        return logits

    def _simulate_pushes(
        self, grid: ActionGrid, footprints: Footprints, pixels: np.ndarray, lateral_offset: float = 0.0
    ) -> np.ndarray:
        """Return the (K,) values, for a grasp and for the constraints, of the shifted pushes at `pixels`."""
        pushes = grid.get_actions(pixels)
        offset = lateral_offset * np.column_stack([-np.sin(pushes.yaw), np.cos(pushes.yaw), 0 * pushes.yaw])
        pushes = replace(pushes, position=pushes.position + offset, end=pushes.end + offset)
        values, poses = evaluate_pushes(footprints, 0, pushes, grid.gripper, grid.workspace)
        displacements = poses[..., :2] - footprints.centers
        neighbor_shifts = np.zeros((len(pixels), len(SIDES)))
        for side in range(len(SIDES) if len(footprints.centers) > 1 else 0):
            for center in self._tracker.get_neighbor_centers(side * ROTATIONS // len(SIDES)):
                nearest = 1 + np.linalg.norm(footprints.centers[1:] - center, axis=1).argmin()
                distances = np.linalg.norm(displacements[:, nearest], axis=1)
                neighbor_shifts[:, side] = np.maximum(neighbor_shifts[:, side], distances)
        target_shifts = self._tracker.get_target_shift(grid.local) + displacements[:, 0]
        return values * self._conditions.score_outcomes(target_shifts, neighbor_shifts)

    @torch.no_grad()
    def _plan_pushes(self, offsets: np.ndarray) -> np.ndarray:
        """Return (plan_count, 16, S, S): the log-probability that each push realizes a plan's first step."""
        observed = torch.from_numpy(np.array(self._states)).to(self._device)
        observed = observed.expand(self._config.plan_count, -1, -1, -1)
        plans = self._planner.states.plan(
            observed.flatten(2),
            self._condition_vectors,
            self._guidance_weights,
            self._sampler,
            self._generator,
        )
        log_probs = self._planner.inverse(
            observed[:, -1], plans[:, observed.shape[1]].view(observed[:, -1].shape)
        )
        coordinates = torch.from_numpy(offsets / self._config.push_range).to(log_probs)
        points = torch.stack(torch.meshgrid(coordinates, coordinates, indexing="xy"), -1)
        points = points.expand(len(log_probs), -1, -1, -1)
        return functional.grid_sample(log_probs, points, "bilinear", "border", False).cpu().numpy()


def load_decision_diffuser(
    path: Path,
    space: ActionSpace,
    device: torch.device,
    shield: Shield | None,
    search: str | Path,
    steering: Steering,
    foresight: bool,
) -> DecisionDiffuserAgent:
    """Return the agent in the weights file at `path`. It grasps with the shipped default agent's maps."""
    conditions = Conditions.parse(steering.conditions)
    tensors, description = load_tensors(path, DecisionDiffuserModel.agent)
    planner = DecisionDiffuserModel(parse_record(DecisionDiffuserConfig, description.get("config"), path))
    load_module_state(planner, tensors, path)
    grasp_model = AgentModel.load(SHIPPED_WEIGHTS_DIRECTORY / "dqac.safetensors")
    sampler = Sampler(steering.sampler, steering.denoising_steps)
    return DecisionDiffuserAgent(
        planner.eval().to(device),
        grasp_model,
        space,
        sampler,
        conditions,
        steering.guidance,
        shield,
        search,
        foresight,
    )
