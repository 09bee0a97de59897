"""The `failure_reason` of an episode, derived from its record in results.json."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

Record = Mapping[str, Any]

FAILURE_REASONS = {
    "physics exploded": "the solver failed",
    "pushed out": "the target, or any object when clearing, left the workspace",
    "no feasible action": "the policy returned no action",
    "never uncovered": "the target was hidden in every observation",
    "approach blocked": "most failed actions were stopped before they reached their position",
    "arm collided": "most failed actions ended with the arm touching a fixture",
    "pose unreachable": "most failed actions had a pose that the arm cannot reach",
    "pushes jammed": "most failed actions were pushes that the force limit stopped",
    "wrong object taken": "most failed actions were grasps that took another object",
    "grasps failed": "most failed actions were grasps that missed or slipped",
    "removals failed": "most failed actions were removals that took nothing",
    "stopped by rules": "most failed actions were replaced with a wait by the shield",
    "action limit reached": "the actions ran out, although fewer than a third of them failed",
}
"""Every value of `failure_reason`, with its meaning."""

_REASON_BY_OUTCOME = {
    "exploded": "physics exploded",
    "pushed out": "pushed out",
    "refused": "no feasible action",
}
_REASON_BY_FAULT = {"collided": "arm collided", "unreachable": "pose unreachable", "jammed": "pushes jammed"}


def classify_failure(outcome: str, actions: Sequence[Record], has_target: bool = True) -> str | None:
    """Return the key of `FAILURE_REASONS` for an episode's `outcome` and `actions`, or None for a success."""
    if outcome == "success":
        return None
    if outcome in _REASON_BY_OUTCOME:
        return _REASON_BY_OUTCOME[outcome]
    if has_target and not any(action["target_visible"] for action in actions):
        return "never uncovered"
    # The order is reversed so that `most_common` resolves a tie in favor of the latest action.
    counts = Counter(reason for action in reversed(actions) if (reason := _classify_action(action)))
    return counts.most_common(1)[0][0] if 3 * counts.total() >= len(actions) else "action limit reached"


def count_failure_reasons(records: Sequence[Record]) -> dict[str, int]:
    """Return the number of episodes in `records` for each `failure_reason`, in descending order."""
    return dict(
        Counter(reason for record in records if (reason := record.get("failure_reason"))).most_common()
    )


def _classify_action(action: Record) -> str | None:
    """Return the failure reason that `action` counts toward, or None if it completed as intended."""
    if action["fault"]:
        return _REASON_BY_FAULT.get(action["fault"], "approach blocked")
    match action["primitive"]:
        case "grasp" if not action["grasped"]:
            return "wrong object taken" if action["taken"] else "grasps failed"
        case "remove" if not action["taken"]:
            return "removals failed"
        case "wait":
            return "stopped by rules"
    return None
