"""The penalty for resembling earlier actions that changed little, and the fit of its parameters."""

from collections.abc import Sequence

import numba
import numpy as np
from scipy.special import expit

from pushgrasp.agents.history import ActionRecord
from pushgrasp.core.action import GRASP, PRIMITIVES, PUSH, ActionBatch

DEFAULT_PARAMETERS = np.tile(np.log([6.0, 0.012, 0.4, 2e-4], dtype=np.float32), (len(PRIMITIVES), 1))
"""(P, 4) the initial values of the fit, and the parameters of agents that fit nothing. For each primitive,
they are the logarithms of: the logits that an exact repetition loses; the distance in meters and the angle in
radians within which actions are similar; and the changed area, in square meters, that halves the loss."""
_FAR = 1.0
"""A squared distance at which the penalty vanishes."""
_PRIOR_WEIGHT = 1.0
"""The weight that pulls the fit toward `DEFAULT_PARAMETERS`, relative to one action's cross-entropy."""
_UNCHANGED_AREA, _SAME_DISTANCE, _SAME_ANGLE = 2e-4, 0.012, np.radians(25)
"""An action repeats a failed one if the changed area, distance and angle are all below these."""


def compute_distances(actions: ActionBatch, records: Sequence[ActionRecord]) -> np.ndarray:
    """Return (N, K, 3) for each action and record: squared meters, 1 − cosine, and the changed area."""
    executed = ActionBatch.from_actions([record.action for record in records])
    areas = np.array([record.changed_area for record in records])
    return _compute_distances(
        *(actions.primitive, actions.position, actions.yaw, np.ascontiguousarray(actions.approach)),
        *(executed.primitive, executed.position, executed.yaw, np.ascontiguousarray(executed.approach)),
        areas,
    )


@numba.njit(cache=True, fastmath=True)
def _compute_distances(
    primitive: np.ndarray,
    position: np.ndarray,
    yaw: np.ndarray,
    approach: np.ndarray,
    executed_primitive: np.ndarray,
    executed_position: np.ndarray,
    executed_yaw: np.ndarray,
    executed_approach: np.ndarray,
    areas: np.ndarray,
) -> np.ndarray:
    distances = np.full((len(yaw), len(areas), 3), _FAR, np.float32)
    for row in range(len(yaw)):
        for column in range(len(areas)):
            if primitive[row] != executed_primitive[column]:
                continue
            dx, dy = (
                position[row, 0] - executed_position[column, 0],
                position[row, 1] - executed_position[column, 1],
            )
            cosine, alignment = np.cos(np.float32(yaw[row] - executed_yaw[column])), 0.0
            for axis in range(3):
                alignment += approach[row, axis] * executed_approach[column, axis]
            distances[row, column, 0] = dx * dx + dy * dy
            distances[row, column, 1] = 1 - alignment * (cosine if primitive[row] == PUSH else abs(cosine))
            distances[row, column, 2] = areas[column]
    return distances


def pad_distances(distances: np.ndarray, count: int) -> np.ndarray:
    """Return the last `count` of one action's (K, 3) `distances`, padded with rows that cost nothing."""
    return np.vstack([np.full((count, 3), _FAR), distances])[-count:].astype(np.float32)


@numba.njit(cache=True, fastmath=True)
def compute_penalty(parameters: np.ndarray, primitive: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return the (N,) logits to subtract from actions with (N,) `primitive` and (N, K, 3) `distances`."""
    penalties, values = np.zeros(len(primitive), parameters.dtype), np.exp(parameters)
    for row in range(len(primitive)):
        peak, distance, angle, area = values[primitive[row]]
        for column in range(distances.shape[1]):
            exponent = distances[row, column, 0] / (2 * distance**2) + distances[row, column, 1] / angle**2
            if exponent < 20:
                penalties[row] += peak * np.exp(-exponent) / (1 + (distances[row, column, 2] / area) ** 2)
    return penalties


def find_futile_actions(actions: ActionBatch, records: Sequence[ActionRecord]) -> np.ndarray:
    """Return the (N,) mask of the actions that repeat one since which the scene has not changed."""
    if not (failed := [record for record in records if record.changed_area < _UNCHANGED_AREA]):
        return np.zeros(len(actions), bool)
    distances = compute_distances(actions, failed)
    return ((distances[..., 0] < _SAME_DISTANCE**2) & (distances[..., 1] < 1 - np.cos(_SAME_ANGLE))).any(
        axis=1
    )


def fit_parameters(
    parameters: np.ndarray,
    primitive: np.ndarray,
    distances: np.ndarray,
    logits: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, float]:
    """Minimize the cross-entropy of N penalized `logits` and their `values`, starting at `parameters`.

    Returns:
        The parameters, and the logits that a grasp at any position loses for each earlier one.
    """
    from scipy.optimize import minimize

    record_counts = (distances[..., 0] < _FAR).sum(axis=1)

    def compute_loss(variables: np.ndarray) -> float:
        candidate, offsets = (
            variables[: parameters.size].reshape(parameters.shape),
            variables[parameters.size :],
        )
        penalized = (
            logits + offsets[primitive] * record_counts - compute_penalty(candidate, primitive, distances)
        )
        probabilities = expit(penalized).clip(1e-4, 1 - 1e-4)
        entropy = -(values * np.log(probabilities) + (1 - values) * np.log1p(-probabilities)).sum()
        return float(entropy + _PRIOR_WEIGHT * np.square(candidate - DEFAULT_PARAMETERS).sum())

    # After one failure, every action does worse. The offsets fit that apart from the local effect.
    initial = np.append(parameters, np.zeros(len(parameters)))
    fitted = minimize(compute_loss, initial, method="L-BFGS-B", options={"maxiter": 15}).x
    retry_penalty = max(-float(fitted[parameters.size + GRASP]), 0.0)
    return fitted[: parameters.size].reshape(parameters.shape).astype(np.float32), retry_penalty
