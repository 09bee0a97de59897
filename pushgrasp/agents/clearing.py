"""Clearing the table, by giving a target-driven policy one object after another."""

import copy
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Decision, Policy, RankedAction, validate_action_count
from pushgrasp.agents.sampling.obstacles import compute_movable_height
from pushgrasp.core.action import GRASP, Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError, NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.perception.heightmap import fill_pinholes
from pushgrasp.perception.heightmap_segmentation import segment_heightmap

MAX_SCORED_SEGMENTS = 3
"""The number of segments, those with the best grasp geometry, whose maps are computed."""
CONFIDENT_GRASP_LOGIT = 3.0
SUBSEGMENT_RADIUS, MAX_SPLIT_ATTEMPTS = 0.03, 3
"""A segment that is too wide may be several similar objects. A disc of it, with this radius in meters,
becomes the target for at most this many consecutive actions."""


def segment_objects(observation: Observation, cell: Cell | None = None) -> list[np.ndarray]:
    """Return an (H, W) mask for each segment that height or color edges delimit, excluding fixtures."""
    filled = replace(observation, height=observation.height.copy(), color=observation.color.copy())
    fill_pinholes(filled.height, filled.color, filled.target.copy())
    height = compute_movable_height(filled, cell.fixtures if cell else ())
    labels = segment_heightmap(height, filled.color, filled.workspace.resolution)
    return [labels == label for label in range(1, int(labels.max()) + 1)]


class ClearingPolicy(Policy):
    """Ignores the observation's `target`, and runs `target_policy` on the object that is easiest to grasp."""

    def __init__(self, target_policy: Policy) -> None:
        if not isinstance(target_policy, MappingPolicy):
            raise InputError(f'task="clear" needs a MappingPolicy, got {type(target_policy).__name__}')
        # Every grasp takes an object away, so there are no separate removals.
        target_policy.space = replace(target_policy.space, removals=False)
        self.target_policy, self.space, self.shield = target_policy, target_policy.space, target_policy.shield
        self._split_attempt_count = 0

    def reset(self, seed: int = 0) -> None:
        self.target_policy.reset(seed)
        self._split_attempt_count = 0

    def decide(self, view: Observation) -> Decision:
        return self._apply_to_best_segment(view, self.target_policy.decide)

    def propose(self, observation: Observation) -> Decision:
        return self._clone().decide(observation)

    def rank_actions(self, observation: Observation, count: int = 5) -> list[RankedAction]:
        validate_action_count(count)
        clone = self._clone()
        policy = clone.target_policy
        return clone._apply_to_best_segment(
            observation,
            lambda segment: policy.rank_candidates(policy.evaluate_state(segment, policy.history), count),
        )

    def record_action(self, observation: Observation, action: Action) -> None:
        history = self.target_policy.history.add_observation(observation)
        self.target_policy.advance_history(observation, action, history, None)
        self._clear_failure_counts()

    def _clone(self) -> ClearingPolicy:
        policy = copy.copy(self)
        policy.target_policy = self.target_policy.clone()
        return policy

    def _apply_to_best_segment[T](self, observation: Observation, function: Callable[[Observation], T]) -> T:
        """Return the result of `function` for the first segment on which it raises no `NoActionError`."""
        segments = self._rank_segments(observation)
        may_split = self._split_attempt_count < MAX_SPLIT_ATTEMPTS
        subsegments = (_select_subsegment(segment) for segment in segments if may_split)
        errors = []
        for segment in chain(segments, subsegments):
            try:
                result = function(segment)
            except NoActionError as error:
                errors.append(error)
            else:
                self._split_attempt_count = (
                    self._split_attempt_count + 1 if len(errors) >= len(segments) else 0
                )
                self._clear_failure_counts()
                return result
        raise errors[0]

    def _clear_failure_counts(self) -> None:
        """Reset the failure counts: with several objects, a further decision does not imply a failure."""
        if (history := self.target_policy.history).failed_grasps:
            self.target_policy.history = replace(history, pushes=0, failed_grasps=0)

    def _rank_segments(self, observation: Observation) -> list[Observation]:
        """Return `observation` with each segment as its target, the most graspable first."""
        policy = self.target_policy
        segments = [
            replace(observation, target=mask) for mask in segment_objects(observation, self.space.cell)
        ]
        if not segments:
            raise NoActionError("no object is left in the workspace")
        grids = [policy.rank_grasps(policy.space.grid(segment)) for segment in segments]
        # If nothing is graspable, freeing the most enclosed object separates the most others.
        order = sorted(
            range(len(segments)),
            key=lambda index: (
                -grids[index].grasp_logits[GRASP].max(),
                not grids[index].has_candidates(GRASP),
                -grids[index].border_occupancy,
            ),
        )
        logits: dict[int, float] = {}
        for index in order[:MAX_SCORED_SEGMENTS]:
            if grids[index].has_candidates(GRASP) and max(logits.values(), default=0) < CONFIDENT_GRASP_LOGIT:
                logits[index] = policy.score_vertical_grid(grids[index])[0].get_max_logit(GRASP)
        order.sort(key=lambda index: -logits.get(index, -np.inf))
        return [segments[index] for index in order]


def _select_subsegment(observation: Observation) -> Observation:
    """Restrict the target to a disc halfway between its centroid and its farthest pixel."""
    pixels = np.argwhere(observation.target)
    centroid = pixels.mean(axis=0)
    center = (centroid + pixels[np.linalg.norm(pixels - centroid, axis=1).argmax()]) / 2
    mask = np.zeros_like(observation.target)
    distances = np.linalg.norm(pixels - center, axis=1) * observation.workspace.resolution
    mask[tuple(pixels.T)] = distances < SUBSEGMENT_RADIUS
    return replace(observation, target=mask)
