"""The `diffusion` agent: Diffusion Policy samples continuous pushes, grasps and removals."""

import contextlib
import copy
import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from scipy.special import log_expit

from pushgrasp.agents import repetition
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.affordance.predictor import AffordancePredictor
from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.diffusion_policy.crop import TargetCrop, normalize_pixels
from pushgrasp.agents.diffusion_policy.horizon import RecedingHorizon
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig, DiffusionPolicyModel
from pushgrasp.agents.diffusion_policy.snapping import (
    compute_pose_distances,
    concatenate_grids,
    convert_to_approach,
    snap_samples,
)
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.mapping import EvaluatedState, MappingPolicy
from pushgrasp.agents.policy import Choice, Decision
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.infeasibility import get_ungraspable_reason
from pushgrasp.agents.sampling.projection import project_to_feasible_actions
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.situation import Situation
from pushgrasp.agents.steering import Steering
from pushgrasp.core.action import GRASP, PUSH, REMOVE, ROTATIONS, ActionBatch
from pushgrasp.core.errors import NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.networks.diffusion.actions import POSE_SIZE, PlanarActions
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, load_module_state, load_tensors

if TYPE_CHECKING:
    from pushgrasp.safety.shield import Shield

_OTHER_PRIMITIVE_WEIGHT = 1e-3
"""The weight of a sample in the density at an action of another primitive, which keeps that positive."""
_MAX_REPETITION_PENALTY = 1.0
"""A sample with a higher penalty, in logits, is discarded."""


class DiffusionAgent(MappingPolicy):
    """Replaces the pipeline's sampler by Diffusion Policy, and scores each sample by the samples' density.

    Every sample but a feasible vertical push is snapped to a candidate of the grids. With a `ranker`, the
    default agent's maps score the samples. While the target is occluded, or if no sample is usable, the
    candidates are those of the grids, scored by the density of the samples.
    """

    def __init__(
        self,
        model: DiffusionPolicyModel,
        space: ActionSpace,
        sampler: Sampler,
        ranker: AffordancePredictor | None = None,
        shield: Shield | None = None,
        search: str | Path = "belief",
    ) -> None:
        self._model, self._sampler, self._ranker = model, sampler, ranker
        self._device = next(model.parameters()).device
        self._config = config = model.config
        space = replace(
            space,
            config=space.config if ranker is None else ranker.config.crop,
            removals=config.action_size > POSE_SIZE,
            geometry=config.geometry,
            max_tilt=space.max_tilt if config.supports_tilt else 0.0,
        )
        super().__init__(space, shield, search, config.heuristics)

    def reset(self, seed: int = 0) -> None:
        super().reset(seed)
        self._generator = torch.Generator(self._device).manual_seed(seed)
        self._horizon = RecedingHorizon(self._model.horizons, self._sample_plans)
        self._active_plan: int | None = None
        self._observation: Observation | None = None
        self._samples: ActionBatch | None = None

    def clone(self) -> Self:
        policy = super().clone()
        policy._generator, policy._horizon = (
            self._generator.clone_state(),
            self._horizon.clone(policy._sample_plans),
        )
        return policy

    def evaluate_state(
        self, observation: Observation, history: EpisodeHistory, target_estimate: np.ndarray | None = None
    ) -> EvaluatedState:
        # A caller may overwrite its arrays in place for the next observation.
        self._observation = observation = copy.deepcopy(observation)
        history = history.add_observation(observation)
        if observation.target.any() and (state := self._evaluate_samples(observation, history)) is not None:
            return state
        return replace(super().evaluate_state(observation, history, target_estimate), maps=None)

    def select_primitive(self, state: EvaluatedState) -> tuple[int, Choice | None]:
        if state.candidates.pixel_indices[0] < 0:
            return int(state.candidates.actions.primitive[state.shielded_logits.argmax()]), None
        return super().select_primitive(state)

    def select_action(self, state: EvaluatedState, primitive: int | None = None) -> Decision:
        if self._samples is not None and state.candidates.pixel_indices[0] < 0:
            actions, best = state.candidates.actions, state.shielded_logits.argmax()
            is_same_position = (self._samples.position == actions.position[best]).all(axis=1)
            self._active_plan = int((is_same_position & (self._samples.yaw == actions.yaw[best])).argmax())
        return replace(super().select_action(state, primitive), samples=self._samples)

    def score(self, grid: ActionGrid) -> np.ndarray:
        """Return the samples' log-density at each feasible pixel. The vertical grid draws a new batch."""
        assert self._observation is not None, "score is called only within evaluate_state"
        if grid.world_from_frame is None:
            estimate = None if self._observation.target.any() else grid.local.center
            plans = self._sample_plans([self._observation] * self._model.horizons.observed, estimate)
            self._samples, _ = self._project_samples(plans[0], grid)
            self._horizon = RecedingHorizon(self._model.horizons, self._sample_plans)
        assert self._samples is not None, "the vertical grid is scored first"
        logits, pixels = np.zeros(grid.shape, np.float32), np.flatnonzero(grid.feasible)
        actions = grid.get_actions(pixels)
        weights = np.where(actions.primitive[:, None] == self._samples.primitive, 1, _OTHER_PRIMITIVE_WEIGHT)
        # The kernel has heavy tails, as the samples may lie far from every feasible action.
        density = weights / (1 + compute_pose_distances(actions, self._samples, self._config)) ** 2
        logits.flat[pixels] = np.log(density.mean(axis=1))
        return logits

    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        return np.where(situation.available, np.log(situation.best.clip(1e-30)), -np.inf), None

    def _evaluate_samples(self, observation: Observation, history: EpisodeHistory) -> EvaluatedState | None:
        """Return the state whose candidates are the feasible samples, or None if no attempt yields any."""
        grid = self.space.grid(observation)
        if reason := get_ungraspable_reason(grid):
            raise NoActionError(reason)

        @functools.cache
        def get_grid_candidates(with_tilt: bool) -> ScoredCandidates:
            return concatenate_grids([grid, *(self.space.sample_tilted_grids(grid) if with_tilt else ())])

        for attempt in range(0 if grid.is_target_occluded else self._config.attempts):
            planar = self._horizon.replan() if attempt else self._horizon.step(observation)
            samples, is_usable = self._project_samples(planar, grid)
            candidates = ScoredCandidates.create(grid, samples, np.zeros(len(samples)))
            # A grasp needs more precision than the samples have, and the ranker's values need the grids.
            needs_snapping = ~is_usable | (samples.primitive != PUSH) | (self._ranker is not None)
            if self._config.supports_tilt and needs_snapping.any():
                targets = get_grid_candidates(bool(samples.approach[:, :2].any()))
                candidates, is_usable = snap_samples(
                    samples, planar.opening.numpy(), needs_snapping, targets, self._config
                )
            self._samples = actions = candidates.actions
            if history.records:
                distances = repetition.compute_distances(actions, history.records)
                penalty = repetition.compute_penalty(self.repetition_parameters, actions.primitive, distances)
                is_usable &= penalty < _MAX_REPETITION_PENALTY
            if self._active_plan is not None:
                is_usable &= np.arange(len(actions)) == self._active_plan
            if is_usable.any():
                candidates = self._score_candidates(candidates.filter(is_usable), samples, observation)
                candidates = self.apply_penalties(candidates, grid, history)
                with contextlib.suppress(NoActionError):
                    return self.filter_candidates(candidates, observation, history)
        return None

    def _sample_plans(
        self, observations: list[Observation], target_estimate: np.ndarray | None = None
    ) -> list[PlanarActions]:
        """Return, for each future step, that step's action in every sampled plan."""
        crop = TargetCrop.from_observations(observations, self._config, self.space.cell, target_estimate)
        pixels, self._active_plan = normalize_pixels(torch.from_numpy(crop.pixels).to(self._device)), None
        encoded = self._model.plan(pixels[None], self._sampler, self._generator, self._config.sample_count)
        return [crop.to_world(PlanarActions.decode(step)) for step in encoded.cpu().double().unbind(1)]

    def _project_samples(self, planar: PlanarActions, grid: ActionGrid) -> tuple[ActionBatch, np.ndarray]:
        """Return the samples with their heights and openings, and the mask of the feasible vertical ones."""
        stroke, start, heading, opening, is_removal, lean = (part.numpy() for part in planar)
        primitive = np.where(stroke > 0, PUSH, np.where(is_removal, REMOVE, GRASP))
        xy = np.column_stack([start.real, start.imag])
        samples, is_feasible = project_to_feasible_actions(
            self.space, grid.local, grid.workspace, primitive, xy, np.angle(heading), stroke, opening
        )
        approach = convert_to_approach(lean, self.space)
        return replace(samples, approach=approach), is_feasible & ~approach[:, :2].any(axis=1)

    def _score_candidates(
        self, candidates: ScoredCandidates, samples: ActionBatch, observation: Observation
    ) -> ScoredCandidates:
        """Return `candidates` in grid order, scored by the density of `samples` or by the ranker."""
        batches = []
        for index, grid in enumerate(candidates.grids):
            batch = candidates.filter(candidates.grid_indices == index)
            actions, logits = batch.actions, batch.logits
            if len(batch) and self._ranker is None:
                kernel = np.exp(-compute_pose_distances(actions, samples, self._config))
                logits = np.log(((actions.primitive[:, None] == samples.primitive) * kernel).sum(axis=1))
            elif len(batch):
                logits = self._rank_candidates_on_grid(batch, grid, observation)
            if len(batch) or not index:
                batches.append(ScoredCandidates.create(grid, actions, logits))
        return ScoredCandidates.concatenate(batches)

    def _rank_candidates_on_grid(
        self, candidates: ScoredCandidates, grid: ActionGrid, observation: Observation
    ) -> np.ndarray:
        """Return (N,) the log of the ranker's value for `candidates`, which all belong to `grid`."""
        assert self._ranker is not None
        primitive = candidates.actions.primitive
        if self._config.supports_tilt:
            logits = self._ranker.predict_dense_logits(grid).take(candidates.pixel_indices)
        else:
            grid = self._ranker.config.configure_space(self.space).grid(observation)
            maps = self._ranker.predict_dense_logits(grid)
            logits = maps[primitive.clip(max=len(maps) - 1), *_find_nearest_pixels(candidates.actions, grid)]
        return log_expit(logits) + (primitive != GRASP) * np.log(self._config.push_discount)


def _find_nearest_pixels(samples: ActionBatch, grid: ActionGrid) -> tuple[np.ndarray, ...]:
    """Return the (N,) rotations, rows and columns of the pixels of `grid` nearest to `samples`."""
    rotation = np.round(samples.yaw / YAWS[1]).astype(int) % ROTATIONS
    offset = (samples.position[:, :2] - grid.local.center) @ [1, 1j] * np.exp(-1j * YAWS[rotation])
    pixels = np.array([offset.imag, offset.real]) / grid.config.resolution + grid.config.size / 2
    return rotation, *pixels.astype(int).clip(0, grid.config.size - 1)


def load_diffusion_agent(
    path: Path,
    space: ActionSpace,
    device: torch.device,
    shield: Shield | None,
    search: str | Path,
    steering: Steering,
) -> DiffusionAgent:
    """Return the agent in the weights file at `path`. Its ranker, if any, is the shipped default agent."""
    tensors, description = load_tensors(path, DiffusionPolicyModel.agent)
    model = DiffusionPolicyModel(parse_record(DiffusionPolicyConfig, description.get("config"), path))
    load_module_state(model, tensors, path)
    ranker = (
        AffordancePredictor(AgentModel.load(SHIPPED_WEIGHTS_DIRECTORY / "dqac.safetensors"), device)
        if steering.ranked
        else None
    )
    sampler = Sampler(steering.sampler, steering.denoising_steps)
    return DiffusionAgent(model.eval().to(device), space, sampler, ranker, shield, search)
