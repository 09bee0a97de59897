"""The selection of the primitive: by DQAC, or by a baseline's rule."""

import numpy as np
import torch
from scipy.special import log_softmax

from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.policy import Choice
from pushgrasp.agents.situation import Situation
from pushgrasp.core.action import GRASP

_SATURATED_LOGIT = 20.0


@torch.inference_mode()
def compute_primitive_log_probs(model: AgentModel, situation: Situation) -> tuple[np.ndarray, Choice | None]:
    """Return the (P,) log-probabilities, -inf where unavailable, and DQAC's outputs if any."""
    config = model.config
    best = situation.best * config.value_discounts[: len(situation.best)]
    features, available = map(
        torch.from_numpy, situation.encode(config.primitive_count, config.predicts_returns)
    )
    if model.dqac is not None:
        log_probs = model.dqac.compute_log_policy(features, available)[: len(best)]
        choice = Choice(
            log_probs.exp().numpy(), model.dqac.compute_q_values(features)[:, : len(best)].numpy()
        )
        return np.where(situation.available, log_probs.numpy(), -np.inf), choice
    # When a rule does not grasp, it takes the push or the removal, whichever has the higher value.
    best_alternative = np.delete(best, GRASP).max()
    logits = np.where(best < best_alternative, -_SATURATED_LOGIT / 2, 0.0)
    if model.classifier is not None:
        logits[GRASP] = float(model.classifier(features))
    else:
        thresholds = {"threshold": config.grasp_threshold, "larger": best_alternative, "grasp": 0.0}
        logits[GRASP] = _SATURATED_LOGIT if best[GRASP] >= thresholds[config.selector] else -_SATURATED_LOGIT
    return log_softmax(np.where(situation.available, logits, -np.inf)), None


def estimate_state_value(model: AgentModel, situation: Situation, discount: float) -> float:
    """Return the expected return from `situation`, by DQAC's critics or else by the best map values."""
    _, choice = compute_primitive_log_probs(model, situation)
    if choice is None:
        return float(max(situation.best[GRASP], discount * situation.best.max()))
    return float(choice.probabilities @ choice.critics.min(axis=0))
