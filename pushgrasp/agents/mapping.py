"""The pipeline from observation to action: sample candidates, score, filter and select."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import expit

from pushgrasp.agents import repetition
from pushgrasp.agents.candidates import ScoredCandidates, render_affordances
from pushgrasp.agents.heuristics import Heuristics, filter_risky_actions
from pushgrasp.agents.history import EpisodeHistory
from pushgrasp.agents.lookahead import compute_lookahead_offsets
from pushgrasp.agents.policy import Choice, Decision, Policy, RankedAction, validate_action_count
from pushgrasp.agents.ranking import rank_distinct_actions, take_allowed_actions
from pushgrasp.agents.reachability import filter_unreachable_actions
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.agents.sampling.infeasibility import get_infeasibility_reason, get_ungraspable_reason
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.agents.search import Search
from pushgrasp.agents.situation import Situation
from pushgrasp.core.action import GRASP, PUSH, REMOVE, Action, ActionBatch
from pushgrasp.core.errors import NoActionError
from pushgrasp.core.observation import Observation
from pushgrasp.safety.shield import Shield

_DENSELY_SCORED_TILT_COUNT = 2
"""The number of tilted grids, those with the best grasps, that a subclass's `score` receives."""
_TILTED_CANDIDATE_COUNT = 32
"""The candidates kept of each scored tilted crop. Each of them costs a check of the arm's whole path."""


@dataclass(frozen=True, eq=False)
class EvaluatedState:
    """The result of every stage but the selection."""

    observation: Observation
    history: EpisodeHistory
    """Updated with `observation`."""
    candidates: ScoredCandidates
    """Scored and filtered."""
    shielded_logits: np.ndarray
    """(N,) `candidates.logits` as the shield adjusted them; -inf where it forbids the action."""
    situation: Situation
    maps: np.ndarray | None
    """(P, 16, S, S) the logits to display for the vertical grid; None if the agent has no maps."""
    target_estimate: np.ndarray | None = None
    """The world (x, y) at which a hidden target is sought."""
    belief: np.ndarray | None = None


class MappingPolicy(Policy):
    """The pipeline that every built-in agent runs, in training, evaluation and on a robot.

    A subclass implements `score`, which returns dense maps, and `weigh`, which selects the primitive. It
    inherits the geometric masks, tilted actions, the search, the episode history and the shield.
    """

    max_value = 1.0
    """The value that a map shows for an infinite logit."""
    foresight = False
    """Whether the planar model rescores the best pushes. That needs maps whose values are probabilities."""
    has_grasp_probabilities = False
    """Whether the grasp map predicts success well enough to reject a target that is too wide."""
    compute_task_penalty: Callable[[ActionGrid, ActionBatch], np.ndarray] | None = None
    """Returns the (N,) logits that a task subtracts from the actions around a vertical grid."""
    repetition_parameters = repetition.DEFAULT_PARAMETERS
    retry_penalty = 0.0
    """The logits subtracted from every grasp for each consecutive failed one."""

    def __init__(
        self,
        space: ActionSpace,
        shield: Shield | None = None,
        search: str | Path = "belief",
        heuristics: Heuristics | None = None,
    ) -> None:
        self.space, self.shield, self._search = space, shield, Search(search, space.cell)
        self.heuristics = heuristics or Heuristics()
        self.reset()

    @abstractmethod
    def score(self, grid: ActionGrid) -> np.ndarray:
        """Return the (P, 16, S, S) float32 logits of the pixels of `grid`."""

    @abstractmethod
    def weigh(self, situation: Situation) -> tuple[np.ndarray, Choice | None]:
        """Return the (P,) log-probabilities of the primitives, and DQAC's outputs if it produced them."""

    def reset(self, seed: int = 0) -> None:
        self.rng = np.random.default_rng(seed)
        self.history = EpisodeHistory()
        if self.shield is not None:
            self.shield.reset()

    def decide(self, view: Observation) -> Decision:
        return self.commit_action(self.evaluate_state(view, self.history))

    def propose(self, observation: Observation) -> Decision:
        return self.clone().decide(observation)

    def rank_actions(self, observation: Observation, count: int = 5) -> list[RankedAction]:
        validate_action_count(count)
        policy = self.clone()
        return policy.rank_candidates(policy.evaluate_state(observation, policy.history), count)

    def record_action(self, observation: Observation, action: Action) -> None:
        history = self.history.add_observation(observation)
        self.advance_history(observation, action, history, self._locate_target(observation, history)[1])

    def clone(self) -> Self:
        """Return a policy that shares this one's networks, and continues the episode independently."""
        policy = copy.copy(self)
        policy.rng, policy.shield = copy.deepcopy(self.rng), copy.copy(self.shield)
        return policy

    def evaluate_state(
        self, observation: Observation, history: EpisodeHistory, target_estimate: np.ndarray | None = None
    ) -> EvaluatedState:
        """Sample, score and filter the candidates. Raise `NoActionError` if none remains.

        While the target is hidden, a world (x, y) `target_estimate` replaces that of the search.
        """
        history, belief = history.add_observation(observation), None
        if target_estimate is None:
            belief, target_estimate = self._locate_target(observation, history)
        grid = self.rank_grasps(self.space.grid(observation, target_estimate))
        candidates, maps = self.score_vertical_grid(grid)
        candidates = self.apply_penalties(candidates, grid, history)
        if expit(candidates.get_max_logit(GRASP)) < self.space.geometry.tilt.grasp_threshold:
            tilted = self.score_tilted_grids([*map(self.rank_grasps, self.space.sample_tilted_grids(grid))])
            if tilted:
                penalized = self.apply_penalties(ScoredCandidates.concatenate(tilted), grid, history)
                best = penalized.keep_best_per_grid(_TILTED_CANDIDATE_COUNT)
                candidates = ScoredCandidates.concatenate([candidates, best])
        state = self.filter_candidates(candidates, observation, history)
        return replace(state, maps=maps, target_estimate=target_estimate, belief=belief)

    def rank_grasps(self, grid: ActionGrid) -> ActionGrid:
        """Return `grid` with the logits that order its grasps. By default they are the heuristic's."""
        return grid

    def score_vertical_grid(self, grid: ActionGrid) -> tuple[ScoredCandidates, np.ndarray]:
        """Return the scored candidates of `grid`, and the (P, 16, S, S) logits to display."""
        maps, pixels = self.score(grid), np.flatnonzero(grid.feasible)
        return ScoredCandidates.create(grid, grid.get_actions(pixels), maps.take(pixels), pixels), maps

    def score_tilted_grids(self, grids: list[ActionGrid]) -> list[ScoredCandidates]:
        """Return the scored candidates of the most promising `grids`."""

        def get_priority(grid: ActionGrid) -> tuple[float, float]:
            logits = grid.candidate_logits
            return logits[grid.get_primitive_slice(GRASP)].max(initial=-np.inf), logits.max()

        best = sorted(grids, key=get_priority, reverse=True)[:_DENSELY_SCORED_TILT_COUNT]
        return [self.score_vertical_grid(grid)[0] for grid in best]

    def apply_penalties(
        self, candidates: ScoredCandidates, vertical_grid: ActionGrid, history: EpisodeHistory
    ) -> ScoredCandidates:
        """Subtract the task's penalty, and those for repeating earlier actions."""
        actions = candidates.actions
        if self.compute_task_penalty is not None:
            penalty = self.compute_task_penalty(vertical_grid, actions)
            candidates = replace(candidates, logits=candidates.logits - penalty)
        if not (history.records and len(candidates)):
            return candidates
        distances = repetition.compute_distances(actions, history.records)
        penalty = repetition.compute_penalty(self.repetition_parameters, actions.primitive, distances)
        penalty += self.retry_penalty * history.failed_grasps * (actions.primitive == GRASP)
        return replace(candidates, logits=candidates.logits - penalty)

    def filter_candidates(
        self, candidates: ScoredCandidates, observation: Observation, history: EpisodeHistory
    ) -> EvaluatedState:
        """Drop the unreachable, the risky and the futile candidates, and apply the shield to the rest."""
        grid = candidates.grids[0]
        candidates = filter_unreachable_actions(candidates, self.space.cell)
        if self.space.cell is None:
            candidates = filter_risky_actions(candidates, self.heuristics, self.has_grasp_probabilities)
        grasp_probability = self.has_grasp_probabilities * expit(
            candidates.get_max_logit(GRASP, candidates.value_logits)
        )
        if grasp_probability < self.heuristics.min_grasp_probability and (
            reason := get_ungraspable_reason(grid, _can_reorient_target(candidates))
        ):
            raise NoActionError(reason)
        if not len(candidates):
            raise NoActionError(get_infeasibility_reason(grid))
        candidates = candidates.filter(~repetition.find_futile_actions(candidates.actions, history.records))
        if not len(candidates):
            raise NoActionError("every feasible action has already failed, and the scene has not changed")
        logits = candidates.logits
        if self.shield is not None:
            logits = self.shield.adjust_logits(logits, candidates.actions, observation)
        # The selector receives the unshielded values, as it did in training.
        situation = Situation.from_candidates(candidates, np.isfinite(logits), history)
        return EvaluatedState(observation, history, candidates, logits, situation, maps=None)

    def select_primitive(self, state: EvaluatedState) -> tuple[int, Choice | None]:
        """Return the primitive that `weigh` and the shield prefer, and DQAC's outputs if any."""
        preference, choice = self.weigh(state.situation)
        return int(np.argmax(preference + self._get_shield_offsets(state))), choice

    def rank_candidates(self, state: EvaluatedState, count: int) -> list[RankedAction]:
        """Return the action of `select_action`, followed by up to `count` − 1 distinct alternatives."""
        candidates, logits, row = self._select_candidate(state, self.select_primitive(state)[0])
        ranked = rank_distinct_actions(candidates.actions, logits, row, self.space.cell)
        return take_allowed_actions(ranked, count, self.shield, state.observation)

    def select_action(self, state: EvaluatedState, primitive: int | None = None) -> Decision:
        """Return the best allowed action of `primitive`, or of the primitive that `weigh` prefers."""
        primitive, choice = self.select_primitive(state) if primitive is None else (primitive, None)
        candidates, logits, row = self._select_candidate(state, primitive)
        action = candidates.actions[row]
        if self.shield is not None:
            action = self.shield.filter_action(action, state.observation)
        maps, selected = None, None if action.primitive == "wait" else row
        if state.maps is not None:
            maps = render_affordances(state.maps, candidates, np.isfinite(logits), selected, self.max_value)
        value = None if selected is None else float(expit(float(logits[selected])))
        return Decision(action, maps, choice, belief=state.belief, value=value)

    def commit_action(self, state: EvaluatedState, primitive: int | None = None) -> Decision:
        """Like `select_action`, and add the action to the episode history."""
        decision = self.select_action(state, primitive)
        self.advance_history(state.observation, decision.action, state.history, state.target_estimate)
        return decision

    def advance_history(
        self,
        observation: Observation,
        action: Action,
        history: EpisodeHistory,
        target_estimate: np.ndarray | None,
    ) -> None:
        """Set the episode history to `history`, which includes `observation`, followed by `action`."""
        if self.shield is not None:
            self.shield.record_action(action, observation)
        if action.primitive != "wait":
            memory = self._search.update_memory(history.search_memory, observation, action, target_estimate)
            history = replace(history.add_action(observation, action), search_memory=memory)
        self.history = history

    def _select_candidate(
        self, state: EvaluatedState, primitive: int
    ) -> tuple[ScoredCandidates, np.ndarray, int]:
        """Return the candidates and (N,) shielded logits after foresight, and the best `primitive`'s row."""
        candidates, logits = state.candidates, state.shielded_logits
        if self.foresight and primitive == PUSH:
            offsets = compute_lookahead_offsets(candidates, logits, self.heuristics.foresight)
            candidates, logits = candidates.add_value_offsets(offsets), logits + offsets
        row = candidates.find_best(primitive, logits)
        assert row is not None, "the selected primitive must be available"
        return candidates, logits, row

    def _get_shield_offsets(self, state: EvaluatedState) -> np.ndarray:
        """Return the (P,) logits that the shield added to each primitive's best action, or -inf."""
        offsets = np.where(state.situation.available, 0.0, -np.inf)
        for primitive in np.flatnonzero(state.situation.available) if self.shield else ():
            row = state.candidates.find_best(int(primitive), state.shielded_logits)
            offsets[primitive] = state.shielded_logits[row] - state.candidates.logits[row]
        return offsets

    def _locate_target(
        self, observation: Observation, history: EpisodeHistory
    ) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        """Return the search's belief and estimate, or two None if the target is visible."""
        if observation.target.any():
            return None, None
        return self._search.locate_target(observation, history.search_memory)


def _can_reorient_target(candidates: ScoredCandidates) -> bool:
    """Return whether there is a removal, which may unsettle the target, or a tilted push to tip it."""
    primitive = candidates.actions.primitive
    return bool(((primitive == REMOVE) | ((primitive == PUSH) & (candidates.grid_indices > 0))).any())
