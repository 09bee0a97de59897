"""Selection of the episodes that all methods ran, and verification that they were identical."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.commands import get_scene_files
from pushgrasp.evaluation.comparison.results import EpisodeKey, EvaluationResult, Method
from pushgrasp.evaluation.settings import REAL_BACKEND

_REQUIRED_FINGERPRINT_PARTS = {
    "limits": "the task or the limit of actions",
    "cell": "the workspace or fixtures",
    "scene": "the objects, their poses or the target",
}
"""The parts that must be equal. Sensing, gripper and back end may differ, as they may be under comparison."""
_REQUIRED_SETTINGS = ("task", "max_actions", "objects", "same_colour")
"""The settings that must be equal if an episode has no fingerprint."""
_REDEFINED_SUITES = ("heap", "buried")
"""The suites whose scenes changed in the release that added `target` to the fingerprint."""
_COMPARED_SETTINGS = {"noise": "sensor noise", "backend": "back end", "spec": "rules"}
_COMPARED_CELL_FIELDS = {
    "gripper": "gripper",
    "arm": "arm",
    "mounts": "cameras",
    "discard": "discard position",
}


@dataclass(frozen=True)
class Pairing:
    """The result of `pair_episodes`."""

    keys_by_suite: dict[str, list[EpisodeKey]]
    """The episodes that are compared."""
    notes: list[str]
    """Sentences on what was excluded, and on what differs besides the agent."""


def pair_episodes(methods: Sequence[Method]) -> Pairing:
    """Return the episodes that all `methods` ran with the same target.

    Raises:
        InputError: If there is no such episode, or if episodes with equal keys had different scenes.
    """
    evaluations = [evaluation for method in methods for evaluation in method.evaluations]
    for evaluation in evaluations:
        if evaluation.settings["backend"] == REAL_BACKEND:
            raise InputError(
                f"{evaluation.path} cannot be paired: episodes on a real robot are not repeatable"
            )
    keys_by_method = [_get_complete_keys(method) for method in methods]
    common_keys = [key for key in keys_by_method[0] if all(key in keys for keys in keys_by_method)]
    if not common_keys:
        details = "; ".join(f"{method.name} has {_describe_episodes(method)}" for method in methods)
        raise InputError(f"these evaluations share no episode, so they cannot be paired: {details}")
    mismatched_keys: set[EpisodeKey] = set()
    differences: dict[str, None] = {}
    for first, second in combinations(evaluations, 2):
        shared_keys = [key for key in common_keys if key in first.episodes and key in second.episodes]
        for key in shared_keys:
            if cause := _find_scene_difference(first, second, key):
                raise InputError(
                    f"{first.path} and {second.path} cannot be paired: {key} was not the same episode "
                    f"in both, as they differ in {cause}"
                )
            if not _has_same_target(first, second, key):
                mismatched_keys.add(key)
        if shared_keys:
            differences |= dict.fromkeys(_find_setting_differences(first, second))
    mismatch = (
        f"{len(mismatched_keys)} of {len(common_keys)} episodes did not have the same target in every "
        "evaluation, because it is selected after the objects settle"
    )
    if len(mismatched_keys) == len(common_keys):
        raise InputError(f"these evaluations cannot be paired: {mismatch}")
    notes = [f"{mismatch}. They are left out."] if mismatched_keys else []
    notes += [note for evaluation in evaluations for note in _create_notes(evaluation, set(common_keys))]
    if differences:
        notes.append(
            f"The paired scenes are the same, but the evaluations differ in: {', '.join(differences)}."
        )
    keys_by_suite: dict[str, list[EpisodeKey]] = {}
    for key in common_keys:
        if key not in mismatched_keys:
            keys_by_suite.setdefault(key.suite, []).append(key)
    return Pairing(keys_by_suite, notes)


def _get_complete_keys(method: Method) -> dict[EpisodeKey, int]:
    """Return the episodes that all policies of `method` ran, so that the policies have equal weights."""
    counts = Counter(key for evaluation in method.evaluations for key in evaluation.episodes)
    max_counts = {key.suite: count for key, count in reversed(counts.most_common())}
    return {key: count for key, count in counts.items() if count == max_counts[key.suite]}


def _get_fingerprint(evaluation: EvaluationResult, key: EpisodeKey) -> dict[str, str]:
    return evaluation.episodes[key].get("fingerprint") or {}


def _find_scene_difference(first: EvaluationResult, second: EvaluationResult, key: EpisodeKey) -> str | None:
    """Return a description of how the set-up of episode `key` differs, or None if it does not."""
    first_hashes, second_hashes = _get_fingerprint(first, key), _get_fingerprint(second, key)
    if key.suite in _REDEFINED_SUITES and ("target" in first_hashes) != ("target" in second_hashes):
        return f"the definition of the {key.suite} suite, which has changed: evaluate the older one again"
    if first_hashes and second_hashes:
        parts = _REQUIRED_FINGERPRINT_PARTS.items()
        return next((text for part, text in parts if first_hashes.get(part) != second_hashes.get(part)), None)
    for name in (*_REQUIRED_SETTINGS, *(("target",) if key.suite == "scenes" else ())):
        if first.settings[name] != second.settings[name]:
            return f"--{name.replace('_', '-')} ({first.settings[name]} and {second.settings[name]})"
    first_record, second_record = first.episodes[key], second.episodes[key]
    if get_scene_files(first.settings, first_record) != get_scene_files(second.settings, second_record):
        return "--scenes"
    # Version 0.1 had only the paper cell.
    cell_names = {str(result.cell.get("name")) if result.cell else "paper" for result in (first, second)}
    if len(cell_names) > 1:
        return f"--cell ({' and '.join(sorted(cell_names))})"
    both_failed = not (first_record["success"] or second_record["success"])
    if both_failed and first_record["counted_actions"] != second_record["counted_actions"]:
        return _REQUIRED_FINGERPRINT_PARTS["limits"]
    return None


def _has_same_target(first: EvaluationResult, second: EvaluationResult, key: EpisodeKey) -> bool:
    """Return whether the target of episode `key`, which can depend on the physics, is known to be equal."""
    first_hash, second_hash = (_get_fingerprint(result, key).get("target") for result in (first, second))
    if first_hash and second_hash:
        return first_hash == second_hash
    if key.suite == "pile":
        # Without the hash, nothing identifies an unnamed block. The same engine selects the same one.
        return bool(first.settings["backend"] == second.settings["backend"])
    return first.episodes[key].get("object") == second.episodes[key].get("object")


def _find_setting_differences(first: EvaluationResult, second: EvaluationResult) -> list[str]:
    """Return the labels of the conditions, other than the agent, in which `first` and `second` differ."""

    def get_conditions(result: EvaluationResult) -> dict[str, Any]:
        conditions: dict[str, Any] = {
            "masks": [result.masks[suite] for suite in sorted(first.masks.keys() & second.masks)]
        }
        conditions |= {label: result.settings[name] for name, label in _COMPARED_SETTINGS.items()}
        if result.cell and first.cell and second.cell:
            conditions |= {label: result.cell.get(name) for name, label in _COMPARED_CELL_FIELDS.items()}
            return conditions | {"maximum tilt": result.cell.get("max_tilt", 0)}
        return conditions | {"gripper": result.settings["gripper"] or "rg2"}

    second_conditions = get_conditions(second)
    return [
        label
        for label, value in get_conditions(first).items()
        if not _are_equivalent(value, second_conditions[label])
    ]


def _are_equivalent(first: Any, second: Any) -> bool:
    """Return whether two JSON values are equal, ignoring the keys that only one release stored."""
    if isinstance(first, dict) and isinstance(second, dict):
        return all(_are_equivalent(first[key], second[key]) for key in first.keys() & second.keys())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_are_equivalent, first, second, strict=True))
    return bool(first == second)


def _create_notes(evaluation: EvaluationResult, common_keys: set[EpisodeKey]) -> list[str]:
    notes, path = [], evaluation.path
    if unpaired_count := len(evaluation.episodes.keys() - common_keys):
        notes.append(
            f"{unpaired_count} of {len(evaluation.episodes)} episodes in {path} have no pair, "
            "and are left out."
        )
    if not evaluation.is_complete:
        notes.append(f"{path} was stopped early.")
    if any(not record.get("fingerprint") for record in evaluation.episodes.values()):
        notes.append(
            f"{path} has no fingerprints, so it is paired by its settings, which cannot detect a changed "
            "scene. It was judged with the shorter hold of version 0.1, and its commands replay with the "
            "current code and weights."
        )
    return notes


def _describe_episodes(method: Method) -> str:
    suites = dict.fromkeys(key.suite for evaluation in method.evaluations for key in evaluation.episodes)
    seeds = dict.fromkeys(str(evaluation.settings["seed"]) for evaluation in method.evaluations)
    return f"{', '.join(suites)} with --seed {', '.join(seeds)}"
