"""Enforce a specification on any agent by adjusting the logits of its candidate actions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Literal, get_args

import numpy as np

from pushgrasp.core.action import PUSH, TRAVEL_HEIGHT, Action, ActionBatch
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import NoActionError, create_choice_error
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.core.workspace import Workspace
from pushgrasp.safety.forecast import Forecaster
from pushgrasp.safety.semantics import STRICT_EPSILON, Interval, Sample, Values, compute_robustness
from pushgrasp.safety.signals import TARGET_SIGNALS, WAIT, compute_primitive_signals, create_point_intervals
from pushgrasp.safety.specification import Specification, load_specification
from pushgrasp.safety.target_motion import Margins, TargetMotion
from pushgrasp.safety.vacuity import ReachBounds

Decoding = Literal["hard", "robust", "filter", "off"]
DECODINGS: tuple[Decoding, ...] = get_args(Decoding)
PUSH_LINE_SPACING = 0.01
"""Parallel pushes within this many meters of each other count as duplicates for the planar model."""


@dataclass(frozen=True)
class ShieldConfig:
    margins: Margins = field(default_factory=Margins)
    alpha: float = 50.0
    """Robust decoding adds β·exp(α·ρ) to a logit. α is per unit of robustness ρ, usually a meter."""
    beta: float = 4.0
    max_robustness: float = 0.01
    """The cap on ρ, without which the bonus would dominate the agent's logits."""
    dead_end_penalty: float = 6.0
    """The largest logit penalty of a push after which grasping the target would violate a rule."""
    dead_end_violation: float = 0.04
    """The violation by that grasp at which the full penalty applies."""
    simulation_batch_size: int = 16
    """The number of top-ranked pushes that the planar model simulates; the others keep their worst case."""
    max_simulated_pushes: int = 320
    """Further batches are simulated, up to this many pushes, while no push is allowed."""


@dataclass(frozen=True, eq=False)
class _Assessment:
    rule_robustness: np.ndarray
    """(rules, N)."""
    dead_end_penalties: np.ndarray
    """(N,)."""


class Shield:
    """Checks actions against `spec`, given the trace of the actions executed since `reset`.

    For each decision, call `adjust_logits` and `filter_action`, which are pure, and then `record_action` for
    the action that is executed. A rule that is vacuous in `cell` raises `InputError`; with `cell=None`, that
    check uses each observation's workspace. `gripper` replaces the cell's.
    """

    def __init__(
        self,
        spec: Specification,
        decoding: Decoding,
        gripper: Gripper,
        config: ShieldConfig | None = None,
        cell: Cell | None = None,
    ) -> None:
        if decoding not in DECODINGS:
            raise create_choice_error("decoding", decoding, DECODINGS)
        self.spec, self.decoding = load_specification(spec, cell), decoding
        self._config, self._gripper, self._cell = config or ShieldConfig(), gripper, cell
        self._forecaster = Forecaster(spec, gripper, cell.discard if cell else None, self._config.margins)
        self.reset()

    def reset(self) -> None:
        """Clear the trace for a new episode."""
        self._trace: list[Sample] = []
        self._previous_target_center: np.ndarray | None = None
        self.pending_proposal: tuple[Action, Observation, np.ndarray] | None = None
        """The last action of `predict`, with its observation and depth image, until it is recorded."""

    def adjust_logits(
        self, logits: np.ndarray, candidates: ActionBatch, observation: Observation
    ) -> np.ndarray:
        """Return the (N,) `logits` adjusted for the rules, with -inf for a forbidden candidate.

        Raises `NoActionError` if `hard` decoding leaves no candidate.
        """
        target = self._create_target_motion(observation)
        if self.decoding in ("filter", "off") or not len(candidates):
            return logits
        candidates, trace = _convert_to_float64(candidates), self._get_corrected_trace(observation)
        # Under robust decoding, a past violation would hide the differences between the candidates.
        ignore_trace = self.decoding == "robust" and np.min(self._compute_min_robustness(trace, False)) < 0
        assessment = self._assess_candidates(candidates, target, trace, ignore_trace)
        adjusted = self._adjust_logits(logits, assessment)
        uncertain = self._find_uncertain_pushes(logits, adjusted, assessment, candidates, target)
        batch_size, is_push = self._config.simulation_batch_size, candidates.primitive == PUSH
        for start in range(0, len(uncertain), batch_size):
            indices = uncertain[start : start + batch_size]
            refined = self._assess_candidates(
                candidates.take(indices), target, trace, ignore_trace, simulate=True
            )
            assessment.rule_robustness[:, indices] = refined.rule_robustness
            adjusted[indices] = self._adjust_logits(logits[indices], refined)
            if np.isfinite(adjusted[is_push]).any() or adjusted.max() > logits[indices[-1]]:
                break
        if self.decoding == "hard" and np.isneginf(adjusted).all():
            raise self._create_refusal(trace, assessment.rule_robustness)
        return adjusted

    def compute_allowed_mask(self, candidates: ActionBatch, observation: Observation) -> np.ndarray:
        """Return the (N,) mask of the candidates that `hard` decoding would allow as the next action.

        If more than four batches of pushes would need the planar model, they all count as forbidden.
        """
        if not len(candidates):
            return np.zeros(0, bool)
        candidates, trace = _convert_to_float64(candidates), self._get_corrected_trace(observation)
        target = self._create_target_motion(observation)
        allowed = self._forecast_robustness(candidates, target, trace)[1].min(axis=0) >= 0
        uncertain = np.flatnonzero(~allowed & (candidates.primitive == PUSH))
        if 0 < len(uncertain) <= 4 * self._config.simulation_batch_size:
            _, refined = self._forecast_robustness(candidates.take(uncertain), target, trace, simulate=True)
            allowed[uncertain] = refined.min(axis=0) >= 0
        return allowed

    def filter_action(self, action: Action, observation: Observation) -> Action:
        """Return `action` if it may be executed, or a wait if `filter` decoding forbids it.

        Raises `NoActionError` if `hard` decoding forbids it.
        """
        target = self._create_target_motion(observation)
        if self.decoding in ("robust", "off") or action.primitive == "wait":
            return action
        trace = self._get_corrected_trace(observation)
        _, rule_robustness = self._forecast_action(action, target, trace)
        if rule_robustness.min() >= 0:
            return action
        if self.decoding == "hard":
            raise self._create_refusal(trace, rule_robustness)
        return Action("wait", (*action.position[:2], TRAVEL_HEIGHT), action.yaw)

    def record_action(self, action: Action, observation: Observation) -> None:
        """Append the executed `action`, which was selected for `observation`, to the trace."""
        self.pending_proposal = None
        if self.decoding == "off":
            return
        trace = self._get_corrected_trace(observation)
        if action.primitive == "wait":
            sample = Sample(compute_primitive_signals(WAIT, _get_last_signals(trace)))
        else:
            sample, _ = self._forecast_action(action, self._create_target_motion(observation), trace)
        self._trace, self._previous_target_center = [*trace, sample], observation.target_centre

    def _create_target_motion(self, observation: Observation) -> TargetMotion:
        if self._cell is None:
            _check_workspace_reach(self.spec, observation.workspace)
        return TargetMotion(observation, self._gripper, self._config.margins)

    def _get_corrected_trace(self, observation: Observation) -> list[Sample]:
        """Return the trace, with the last forecast of the target replaced by `observation`."""
        if not self._trace:
            return []
        observed = create_point_intervals(lifted=0.0)
        if (center := observation.target_centre) is not None:
            observed |= create_point_intervals(target_x=center[0], target_y=center[1])
            if self._previous_target_center is not None:
                observed |= create_point_intervals(
                    target_moved=math.dist(center, self._previous_target_center)
                )
        return [*self._trace[:-1], Sample({**self._trace[-1].signals, **observed})]

    def _forecast_action(
        self, action: Action, target: TargetMotion, trace: list[Sample]
    ) -> tuple[Sample, np.ndarray]:
        """Forecast `action` by its worst case, or by the planar model if that forbids a push."""
        batch = ActionBatch.from_actions([action])
        sample, rule_robustness = self._forecast_robustness(batch, target, trace)
        if rule_robustness.min() < 0 and action.primitive == "push":
            return self._forecast_robustness(batch, target, trace, simulate=True)
        return sample, rule_robustness

    def _forecast_robustness(
        self, candidates: ActionBatch, target: TargetMotion, trace: list[Sample], simulate: bool = False
    ) -> tuple[Sample, np.ndarray]:
        sample, _ = self._forecaster.forecast_step(candidates, target, _get_last_signals(trace), simulate)
        return sample, self._compute_rule_robustness(trace, sample)

    def _assess_candidates(
        self,
        candidates: ActionBatch,
        target: TargetMotion,
        trace: list[Sample],
        ignore_trace: bool,
        simulate: bool = False,
    ) -> _Assessment:
        config, forecaster = self._config, self._forecaster
        sample, displacement = forecaster.forecast_step(
            candidates, target, _get_last_signals(trace), simulate
        )
        trace, fractions = [] if ignore_trace else trace, np.zeros(len(candidates))
        if target.is_visible:
            grasp = forecaster.forecast_final_grasp(candidates, target, displacement, sample.signals)
            violation = -_amplify_ties(self._compute_min_robustness([*trace, sample, grasp], True))
            fractions = np.clip(violation / config.dead_end_violation, 0, 1) * (candidates.primitive == PUSH)
        return _Assessment(self._compute_rule_robustness(trace, sample), fractions * config.dead_end_penalty)

    def _adjust_logits(self, logits: np.ndarray, assessment: _Assessment) -> np.ndarray:
        config, min_robustness = self._config, assessment.rule_robustness.min(axis=0)
        penalized = logits - assessment.dead_end_penalties
        if self.decoding == "hard":
            return np.where(min_robustness >= 0, penalized, -np.inf)
        bonus = np.exp(config.alpha * np.minimum(_amplify_ties(min_robustness), config.max_robustness))
        return penalized + config.beta * (bonus - math.exp(config.alpha * config.max_robustness))

    def _find_uncertain_pushes(
        self,
        logits: np.ndarray,
        adjusted: np.ndarray,
        assessment: _Assessment,
        candidates: ActionBatch,
        target: TargetMotion,
    ) -> np.ndarray:
        """Return the indices of the top pushes, one per line, that only the target's worst case demotes."""
        is_push = candidates.primitive == PUSH
        if not (self._forecaster.reads_positions and target.is_visible and is_push.any()):
            return np.zeros(0, int)
        ignores_target = [rule.formula.signals.isdisjoint(TARGET_SIGNALS) for rule in self.spec.rules]
        eligible = is_push & (logits > adjusted[is_push].max())
        eligible &= (assessment.rule_robustness[ignores_target] >= 0).all(axis=0)
        order = np.flatnonzero(eligible)[np.argsort(-logits[eligible], kind="stable")]
        order = order[~candidates.approach[order, :2].any(axis=1)]  # The planar model has no tilt.
        yaw, (x, y, _) = candidates.yaw[order], candidates.position[order].T
        lines = np.round((y * np.cos(yaw) - x * np.sin(yaw)) / PUSH_LINE_SPACING) + 1j * np.round(yaw, 1)
        return order[np.sort(np.unique(lines, return_index=True)[1])[: self._config.max_simulated_pushes]]

    def _compute_rule_robustness(self, trace: list[Sample], sample: Sample) -> np.ndarray:
        """Return the (rules, N) robustness after `sample`. Lifting the target ends the trace."""
        finished = sample.signals["lifted"][0] > 0
        values = (compute_robustness(rule.formula, [*trace, sample], finished) for rule in self.spec.rules)
        return np.array([np.broadcast_to(value, finished.shape) for value in values])

    def _compute_min_robustness(self, trace: list[Sample], finished: bool) -> Values:
        return reduce(
            np.minimum, (compute_robustness(rule.formula, trace, finished) for rule in self.spec.rules)
        )

    def _create_refusal(self, trace: list[Sample], rule_robustness: np.ndarray) -> NoActionError:
        reasons = []
        for rule, values in zip(self.spec.rules, rule_robustness, strict=True):
            if trace and np.min(compute_robustness(rule.formula, trace, finished=False)) < 0:
                reasons.append(f"{rule} is already violated")
            elif forbidden_count := np.count_nonzero(~(values >= 0)):
                reasons.append(f"{rule} forbids {forbidden_count:,} of the {len(values):,} candidates")
        reason = "; ".join(reasons) or "the agent gave every candidate a logit of -inf"
        return NoActionError(f"the specification allows no action at step {len(trace) + 1}: {reason}")


@lru_cache(maxsize=16)
def _check_workspace_reach(spec: Specification, workspace: Workspace) -> None:
    spec.check_reach(ReachBounds.from_workspace(workspace))


def _amplify_ties(values: Values) -> Values:
    """Replace the robustness of a failed tie, such as `pushes < 3` at the third push, by -1."""
    return np.where(values == -STRICT_EPSILON, -1.0, values)


def _get_last_signals(trace: list[Sample]) -> Mapping[str, Interval]:
    return trace[-1].signals if trace else {}


def _convert_to_float64(candidates: ActionBatch) -> ActionBatch:
    """Return `candidates` in the precision of an `Action`, so that every check of one action agrees."""
    arrays = (candidates.position, candidates.yaw, candidates.end, candidates.opening, candidates.approach)
    return ActionBatch(
        np.asarray(candidates.primitive, np.int64), *(np.asarray(array, float) for array in arrays)
    )
