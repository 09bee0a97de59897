"""Text that describes an action, the reason for it, and the verdict of a rule."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.agents.policy import Affordances, Decision
from pushgrasp.core.action import GRASP, PRIMITIVES, Action, ActionBatch
from pushgrasp.core.gripper import Gripper
from pushgrasp.viz.paths import get_opening

if TYPE_CHECKING:
    from pushgrasp.safety.verdict import Verdict

GLOSSARY = {
    "target": "the object that is to be lifted, and nothing else with it",
    "fits": "both fingers can descend beside the target without a collision",
    "score": "an action's value in the agent's map; for the shipped agent's grasps, about the success rate",
    "DQAC": "the small network that selects the primitive, given the best action of each",
    "remove": "lift another object and release it at the cell's discard position",
    "hidden": "no camera sees the target, so the agent acts at its most probable position",
    "rules": "the temporal-logic formulas of --spec, which the shield enforces",
    "sample": "one of the candidate actions that a diffusion agent generates",
}
_VERBS = {"push": "pushes", "grasp": "grasps", "remove": "removes another object"}
_NOUNS = {"push": "push", "grasp": "grasp", "remove": "removal"}


def explain_decision(decision: Decision, forbidden_samples: np.ndarray | None = None) -> str:
    """Return the reason for `decision`, derived from its maps or samples.

    `forbidden_samples` is an (N,) Boolean mask of the samples that the rules forbid.
    """
    action = decision.action
    if action.primitive == "wait":
        return "The rules forbid the agent's choice, so the shield makes it wait."
    verb = _VERBS[action.primitive] + (f" at a tilt of {action.tilt:.3g}°" if action.tilt > 0 else "")
    if decision.maps is not None:
        return _explain_maps(decision, decision.maps, verb)
    if decision.samples is not None:
        return _explain_samples(decision, decision.samples, forbidden_samples, verb)
    return f"It {verb}; this agent reports no scores."


def find_glossary_terms(sentences: Iterable[str]) -> dict[str, str]:
    """Return the entries of `GLOSSARY` whose term occurs in `sentences`."""
    text = " ".join(sentences)
    return {term: definition for term, definition in GLOSSARY.items() if term in text}


def format_action(action: Action, gripper: Gripper) -> str:
    """Return the position, yaw, tilt and stroke or opening of `action`, or "" for a wait."""
    if action.primitive == "wait":
        return ""
    x, y, z = action.position
    parts = [
        f"x {x:.3f} m, y {y:.3f} m, z {z:.3f} m, yaw {round(math.degrees(action.yaw), 1):g}°",
        format_tilt(action),
    ]
    if action.end is None:
        parts.append(f"fingers {1000 * get_opening(action, gripper):.0f} mm apart")
    else:
        parts.append(f"{1000 * math.dist(action.end, action.position):.0f} mm long")
    return ", ".join(filter(None, parts))


def format_tilt(action: Action) -> str:
    """Return the tilt of `action` and the azimuth toward which it advances, or "" if it is vertical."""
    if action.tilt == 0:
        return ""
    azimuth = round(math.degrees(math.atan2(action.approach[1], action.approach[0]))) % 360
    return f"tilt {action.tilt:.3g}° toward azimuth {azimuth}°"


def format_verdict(verdict: Verdict) -> str:
    """Return "kept" or "broken", with the robustness if it is finite."""
    robustness = f", robustness {verdict.robustness:.3f}" if np.isfinite(verdict.robustness) else ""
    return ("kept" if verdict.satisfied else "broken") + robustness


def _explain_samples(
    decision: Decision, samples: ActionBatch, is_forbidden: np.ndarray | None, verb: str
) -> str:
    action, count = decision.action, len(samples)
    is_forbidden = np.zeros(count, bool) if is_forbidden is None else is_forbidden
    forbidden_count = int(is_forbidden.sum())
    prefix = f"It draws {count} sample{'s' * (count != 1)}"
    if forbidden_count:
        prefix += f", of which the rules forbid {'all' if forbidden_count == count else forbidden_count}"
    is_executed = samples.primitive == PRIMITIVES.index(action.primitive)
    is_executed &= np.isclose(samples.pose, action.pose, atol=1e-6).all(axis=(1, 2))
    if is_executed.any():
        adjective = (
            "" if not forbidden_count else "forbidden " if is_forbidden[is_executed].all() else "allowed "
        )
        return f"{prefix}. It {verb}, which is one of the {adjective}samples."
    if decision.belief is not None:
        return f"{prefix}. The target is hidden, so instead it {verb} at the target's most probable position."
    return f"{prefix}. It takes none of them, and instead {verb} with a feasible action that is not a sample."


def _explain_maps(decision: Decision, maps: Affordances, verb: str) -> str:
    action, choice = decision.action, decision.choice
    score = None if maps.best is None else float(maps.values[maps.best])
    suffix = "." if score is None else f" (score {score:.2f})."
    if decision.belief is not None:
        return f"The target is hidden, so it {verb} at the target's most probable position{suffix}"
    # The maps cover vertical actions only.
    grasp = "vertical grasp" if action.tilt > 0 else "grasp"
    purpose = "" if action.primitive == "grasp" else " to make room"
    if not maps.feasible[GRASP].any():
        return f"No {grasp} fits around the target, so it {verb}{purpose}{suffix}"
    probability = (
        None if choice is None else f"{100 * choice.probabilities[PRIMITIVES.index(action.primitive)]:.0f} %"
    )
    if action.primitive == "grasp" and action.tilt == 0:
        scored = "" if score is None else f" and scores {score:.2f}"
        return f"A grasp fits{scored}, so it grasps" + (
            f" (DQAC is {probability} for it)." if probability else "."
        )
    if not maps.allowed[GRASP].any():
        return f"The rules forbid every {grasp} that fits, so it {verb}{suffix}"
    prefix = f"The best {grasp} that fits scores {maps.values[GRASP][maps.allowed[GRASP]].max():.2f}"
    if action.tilt > 0:
        return f"{prefix}, and it {verb} instead{suffix}"
    noun = _NOUNS[action.primitive]
    preference = f"DQAC is {probability} for a {noun}" if probability else f"it prefers a {noun}"
    return f"{prefix}, but {preference}, so it {verb}{suffix}"
