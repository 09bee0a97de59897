"""Exploration strategies, which choose the candidates to simulate from one state."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pushgrasp.agents.candidates import ScoredCandidates
from pushgrasp.agents.mapping import EvaluatedState
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.action import GRASP, PRIMITIVES, PUSH, REMOVE, ROTATIONS, TRAVEL_HEIGHT, Action
from pushgrasp.training.affordance.config import ExplorationConfig
from pushgrasp.training.affordance.rewards import Reward

_SATURATED_GRASP_LOGIT = 2.0
"""Exploration treats all grasps above this logit as equally good."""
_RANDOM_PRIMITIVE_PROBABILITY = 0.05
_TRAINING_AZIMUTH_COUNTS = (3, 4, 4, 4, 5)
_TRIAL_EXPONENT = 3
"""A push or removal is tried with a probability of this power of its value, relative to the best one."""
_MIN_EXPLORED_GRASP_PROBABILITY = 0.02
_GRASP_TRANSITION_PROBABILITY = 0.25
"""How often the critics learn from a poor best grasp. Its failure costs the evaluation of the next state."""


@dataclass(frozen=True)
class Trial:
    """One candidate to simulate."""

    index: int
    """The index into the state's candidates."""
    is_greedy: bool = False
    """Whether it is the best candidate of its primitive, which makes its outcome a selector transition."""
    is_followed: bool = False
    """Whether the episode continues from its outcome."""
    labels_value: bool = True
    """If false, a removal labels only its success, which saves evaluating the next state."""


class Explorer(Protocol):
    """An exploration strategy."""

    @property
    def keeps_action_records(self) -> bool:
        """Whether the policy's history records the earlier actions, from which it penalizes repetitions."""

    def select_trials(
        self, state: EvaluatedState, log_probs: np.ndarray, has_surrogate: bool, rng: np.random.Generator
    ) -> list[Trial]:
        """Return the trials of `state`, of which the last is followed.

        `log_probs` are the selector's. `has_surrogate` is whether the planar model covers such scenes.
        """


@dataclass(frozen=True)
class EpsilonGreedyExplorer:
    """Takes one action in each state, as published."""

    epsilon: float
    keeps_action_records: bool = False

    def select_trials(
        self, state: EvaluatedState, log_probs: np.ndarray, has_surrogate: bool, rng: np.random.Generator
    ) -> list[Trial]:
        primitive = _sample_primitive(state, log_probs, self.epsilon, rng)
        is_random = rng.random() < self.epsilon
        index = _sample_candidate(state.candidates, primitive, 1e3 * is_random, rng)
        return [Trial(index, is_greedy=not is_random, is_followed=True)]


@dataclass(frozen=True)
class MultiTrialExplorer:
    """Tries the greedy action of each primitive and several softmax samples, all from the same state."""

    config: ExplorationConfig
    reward: Reward
    keeps_action_records: bool = True

    def select_trials(
        self, state: EvaluatedState, log_probs: np.ndarray, has_surrogate: bool, rng: np.random.Generator
    ) -> list[Trial]:
        config, candidates, available = self.config, state.candidates, state.situation.available
        selected = _sample_primitive(state, log_probs, _RANDOM_PRIMITIVE_PROBABILITY, rng)
        grasp_probability = self.reward.estimate_grasp_probability(float(state.situation.best[GRASP]))
        needs_clearing = grasp_probability < config.skip_push_threshold
        best, trials = state.situation.best, list[Trial]()

        def add_trial(primitive: int, temperature: float, shares_crop: bool = False, **flags: bool) -> None:
            neighbor = trials[-1].index if shares_crop and trials else None
            index = _sample_candidate(candidates, primitive, temperature, rng, neighbor)
            trials.append(replace(Trial(index, is_greedy=not temperature), **flags))

        def should_try_primitive(primitive: int) -> bool:
            """A primitive whose value is far below the best one's is tried rarely."""
            ratio = best[primitive] / max(best.max(), 1e-6)
            probability = max(ratio**_TRIAL_EXPONENT * needs_clearing, _RANDOM_PRIMITIVE_PROBABILITY)
            return primitive == selected or rng.random() < probability

        if available[GRASP]:
            is_confident = grasp_probability > config.confident_grasp_threshold
            is_below_minimum = grasp_probability < _MIN_EXPLORED_GRASP_PROBABILITY
            add_trial(
                GRASP,
                0.0,
                is_greedy=should_try_primitive(GRASP) or rng.random() < _GRASP_TRANSITION_PROBABILITY,
            )
            for count in range(
                (1 if has_surrogate else config.grasp_count - is_confident) * (not is_below_minimum)
            ):
                add_trial(GRASP, rng.choice(config.grasp_temperatures), shares_crop=count % 2 == 0)
        if available[PUSH] and should_try_primitive(PUSH):
            add_trial(PUSH, 0.0)
            if needs_clearing and not has_surrogate:
                for count, temperature in enumerate(
                    config.push_temperatures[1 : 2 if rng.random() < 0.6 else None]
                ):
                    add_trial(PUSH, temperature, shares_crop=count % 2 == 0)
        if available[REMOVE:].any() and should_try_primitive(REMOVE):
            add_trial(REMOVE, 0.0)
            for count in range(config.removal_count * needs_clearing):
                temperature = rng.choice(config.grasp_temperatures)
                add_trial(REMOVE, temperature, shares_crop=count % 2 == 1, labels_value=count == 0)
        followed = Trial(_sample_candidate(candidates, selected, 0.0, rng), is_greedy=True, is_followed=True)
        # Of the trials of one candidate, the first remains, which is the greedy one.
        others = {trial.index: trial for trial in reversed(trials) if trial.index != followed.index}
        return [*others.values(), followed]


def subsample_tilts(space: ActionSpace, rng: np.random.Generator) -> ActionSpace:
    """Return `space` with one random tilt angle and few azimuths, which makes a state much cheaper.

    The networks see each approach in its own frame, so what they learn applies to the others.
    """
    if not (space.max_tilt and space.geometry.tilt.angles):
        return space
    tilt = space.geometry.tilt
    angle = float(rng.choice(tilt.angles, p=np.divide(tilt.angles, sum(tilt.angles))))
    count = min(int(rng.choice(_TRAINING_AZIMUTH_COUNTS)), tilt.azimuth_count)
    return replace(
        space, geometry=replace(space.geometry, tilt=replace(tilt, angles=(angle,), azimuth_count=count))
    )


def add_action_noise(
    action: Action, config: ExplorationConfig, floor_clearance: float, rng: np.random.Generator
) -> Action:
    """Return `action` with execution errors. A grasp rises by at most `floor_clearance` meters."""
    # The table's height is known far more precisely than that of any object on it.
    max_shortfall = floor_clearance if action.end is None else 0.0
    start = action.position + config.sample_offsets(np.array([action.approach]), max_shortfall, rng)[0]
    if action.end is None:
        return replace(action, position=tuple(np.minimum(start, (np.inf, np.inf, TRAVEL_HEIGHT))))
    fraction = min(rng.uniform(config.min_stroke_fraction, 2 - config.min_stroke_fraction), 1.0)
    end = start + fraction * np.subtract(action.end, action.position)
    return replace(action, position=tuple(start), end=tuple(end))


def _sample_primitive(
    state: EvaluatedState, log_probs: np.ndarray, epsilon: float, rng: np.random.Generator
) -> int:
    """Sample from `log_probs`, or with probability `epsilon` uniformly from the available primitives."""
    if rng.random() < epsilon:
        log_probs = np.where(state.situation.available, 0.0, -np.inf)
    return int((log_probs + rng.gumbel(size=len(log_probs))).argmax())


def _sample_candidate(
    candidates: ScoredCandidates,
    primitive: int,
    temperature: float,
    rng: np.random.Generator,
    neighbor: int | None = None,
) -> int:
    """Return the index of a softmax sample of `primitive`, from the crop of `neighbor` if given."""
    mask = candidates.actions.primitive == primitive
    if neighbor is not None:
        crop_area = candidates.grids[0].config.size ** 2
        crops = candidates.grid_indices * len(PRIMITIVES) * ROTATIONS + candidates.pixel_indices // crop_area
        mask &= crops == crops[neighbor]
    indices = np.flatnonzero(mask)
    if not temperature:
        return int(indices[candidates.logits[indices].argmax()])
    # Exploration ignores the repetition penalty, and thereby provides the data that fit it.
    logits = candidates.value_logits[indices]
    logits = logits if primitive == PUSH else np.minimum(logits, _SATURATED_GRASP_LOGIT)
    if primitive == REMOVE:
        # A removal's value hardly separates the grasps that fail, so their own logits are added.
        logits = logits + np.minimum(_get_geometric_logits(candidates, indices), _SATURATED_GRASP_LOGIT / 2)
    return int(indices[(logits + temperature * rng.gumbel(size=len(indices))).argmax()])


def _get_geometric_logits(candidates: ScoredCandidates, indices: np.ndarray) -> np.ndarray:
    """Return the grids' `candidate_logits` of the grasps or removals at `indices`."""
    logits, grid_indices = np.zeros(len(indices), np.float32), candidates.grid_indices[indices]
    for grid_index in np.unique(grid_indices):
        grid, mask = candidates.grids[grid_index], grid_indices == grid_index
        logits[mask] = grid.candidate_logits[
            candidates.feature_indices[indices[mask]] - len(grid.grasp_features)
        ]
    return logits
