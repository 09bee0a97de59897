"""Loading of results.json files, and their grouping into methods."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.commands import serialize_setup
from pushgrasp.evaluation.labels import check_names, derive_names
from pushgrasp.evaluation.report import FORMAT_VERSION, RESULTS_FILE, SEED_RESULTS_KEY, get_episode_path
from pushgrasp.evaluation.runner import MAX_ROUNDS
from pushgrasp.evaluation.settings import DEFAULT_AGENT, Setup
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.seeds import check_seeds, get_seed_directory

MAX_EVALUATIONS, MAX_BYTES = 64, 500_000_000
_IGNORED_SETTINGS = ("suite", "scenes", "seed", "gui", "device", "coppeliasim", "target")
"""Settings that select episodes or hardware, and therefore do not distinguish policies."""
_SUITE_SETTINGS = ("objects", "object_unit", "max_actions", "task", "same_colour")
"""Settings that define a suite's episodes. They distinguish only evaluations that have a suite in common."""


class EpisodeKey(NamedTuple):
    """The identifier of an episode, which is the same in every evaluation."""

    suite: str
    scene: str
    seed: int

    def __str__(self) -> str:
        return f"{self.scene}, round {self.seed % MAX_ROUNDS} of seed {self.seed // MAX_ROUNDS}"


@dataclass(frozen=True, eq=False, kw_only=True)
class EvaluationResult:
    """The content of one results.json."""

    path: Path
    """The evaluation's directory, or the file itself if its name is not results.json."""
    checksum: str
    settings: dict[str, Any]
    """The stored settings, with current defaults for those that the file lacks."""
    episodes: dict[EpisodeKey, dict[str, Any]]
    masks: dict[str, str]
    """The mask source that was used in each suite of `episodes`."""
    replays: dict[EpisodeKey, Path]
    is_complete: bool
    cell: dict[str, Any] | None
    """The serialized cell, which version 0.1 did not store."""

    @property
    def possible_mask_options(self) -> set[str]:
        """The values of --masks that give the stored one, as "segnet" becomes "truth" for named objects."""
        has_named_targets = all(record.get("object") for record in self.episodes.values())
        may_be_fallback = self.settings["masks"] == "truth" and self.settings["segmenter"] is None
        return {"truth", "segnet"} if may_be_fallback and has_named_targets else {self.settings["masks"]}


@dataclass(eq=False)
class Method:
    """One row of a comparison: one policy, or the policies of several training seeds."""

    name: str
    policies: list[list[EvaluationResult]] = field(default_factory=list)
    """For each policy, its evaluations, which have equivalent settings and disjoint episodes."""

    @property
    def evaluations(self) -> list[EvaluationResult]:
        """The evaluations of all policies."""
        return [evaluation for policy in self.policies for evaluation in policy]


class _Source(NamedTuple):
    """One argument of `compare`, with its evaluation or those of its training seeds."""

    path: Path
    evaluations: list[EvaluationResult]


@dataclass(frozen=True)
class _VerdictSchema:
    satisfied: bool


@dataclass(frozen=True)
class _ActionSchema:
    primitive: str
    grasped: bool


@dataclass(frozen=True)
class _EpisodeSchema:
    suite: str
    scene: str
    seed: int
    actions: list[_ActionSchema]
    outcome: str
    success: bool
    counted_actions: int
    spec: _VerdictSchema | None = None
    fingerprint: dict[str, str] | None = None


@dataclass(frozen=True)
class _SettingsSchema:
    suite: list[str]
    scenes: list[str]
    masks: str = Setup.masks
    steering: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _SuiteSchema:
    masks: str | None = None


@dataclass(frozen=True)
class _ResultsSchema:
    """The parts of results.json that a comparison reads, for type validation."""

    version: int
    complete: bool
    settings: _SettingsSchema
    episodes: list[_EpisodeSchema]
    suites: dict[str, _SuiteSchema] = field(default_factory=dict)
    cell: dict[str, Any] | None = None


@dataclass(frozen=True)
class _SeedResultSchema:
    seed: int
    sha256: str


def read_methods(directories: Sequence[str | Path], names: Sequence[str] | None) -> list[Method]:
    """Load `directories`, and group them by `names` or, without names, by their policy.

    The evaluations of the training seeds in one directory are always in one method.
    """
    if not 2 <= len(directories) <= MAX_EVALUATIONS:
        raise InputError(
            f"compare takes 2 to {MAX_EVALUATIONS} evaluation directories, got {len(directories)}"
        )
    check_names(names, len(directories))
    sources: list[_Source] = []
    for directory in directories:
        sources.append(_read_source(Path(directory)))
        if sum(len(source.evaluations) for source in sources) > MAX_EVALUATIONS:
            raise InputError(
                f"compare takes at most {MAX_EVALUATIONS} evaluations, counting each training seed"
            )
    if names:
        groups: dict[str, list[EvaluationResult]] = {name: [] for name in names}
        for name, source in zip(names, sources, strict=True):
            groups[name] += source.evaluations
        methods = [Method(name, _group_by_policy(group)) for name, group in groups.items()]
    else:
        methods = _derive_methods(sources)
    for method in methods:
        if len({evaluation.path.resolve() for evaluation in method.evaluations}) < len(method.evaluations):
            raise InputError(f"a directory is given twice for the method {method.name}")
    if len(methods) < 2:
        raise InputError(
            f"there is nothing to compare: --names assigns all directories to {names[0]}"
            if names
            else "these evaluations share no episode, so they cannot be paired: evaluate each method with "
            "the same --suite or --scenes, and the same --seed"
        )
    return methods


def _read_source(source: Path) -> _Source:
    path = source if source.is_file() else source / RESULTS_FILE
    content, checksum = _read_results_file(path)
    if not isinstance(content, dict) or SEED_RESULTS_KEY not in content:
        evaluation = _parse_evaluation(path, content, checksum)
        return _Source(evaluation.path, [evaluation])
    entries = parse_record(list[_SeedResultSchema], content[SEED_RESULTS_KEY], path)
    check_seeds([entry.seed for entry in entries], str(path))
    evaluations = []
    for entry in entries:
        seed_path = get_seed_directory(path.parent, entry.seed) / RESULTS_FILE
        evaluations.append(_parse_evaluation(seed_path, *_read_results_file(seed_path)))
        if evaluations[-1].checksum != entry.sha256:
            raise InputError(
                f"{seed_path} has changed since {path} was written: evaluate the seeds again, or pass their "
                "directories with equal --names"
            )
    return _Source(path.parent, evaluations)


def _read_results_file(path: Path) -> tuple[Any, str]:
    """Return the JSON content of `path` and its checksum."""
    if not path.is_file():
        raise InputError(f"{path} does not exist: pass the output directories of `pushgrasp evaluate`")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_BYTES // 10**6} MB")
    try:
        content = json.loads(data := path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from None
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has version {version}, from a newer pushgrasp")
    return content, hashlib.sha256(data).hexdigest()


def _parse_evaluation(path: Path, content: Any, checksum: str) -> EvaluationResult:
    parsed = parse_record(_ResultsSchema, content, path)
    episodes = {
        EpisodeKey(episode.suite, episode.scene, episode.seed): {
            **record,
            "seed": episode.seed,
            "success": episode.success,
            "counted_actions": episode.counted_actions,
        }
        for episode, record in zip(parsed.episodes, content["episodes"], strict=True)
    }
    if not episodes or len(episodes) < len(parsed.episodes):
        raise InputError(f"{path} contains {'a duplicate episode' if episodes else 'no episode'}")
    # Replays are numbered by job index, which equals the index in `episodes` only in a complete evaluation.
    has_replays = parsed.complete and path.name == RESULTS_FILE
    replays = {
        key: path.parent / get_episode_path(index) for index, key in enumerate(episodes) if has_replays
    }
    return EvaluationResult(
        path=path.parent if path.name == RESULTS_FILE else path,
        checksum=checksum,
        settings=serialize_setup(Setup()) | content["settings"],
        episodes=episodes,
        masks={
            suite: parsed.suites.get(suite, _SuiteSchema()).masks or parsed.settings.masks
            for suite in dict.fromkeys(key.suite for key in episodes)
        },
        replays={key: replay for key, replay in replays.items() if replay.is_file()},
        is_complete=parsed.complete,
        cell=parsed.cell,
    )


def _derive_methods(sources: Sequence[_Source]) -> list[Method]:
    """Return the methods of `sources`, named after their paths. Policies with a common source are one."""
    source_indices = {
        evaluation: index for index, source in enumerate(sources) for evaluation in source.evaluations
    }
    groups: list[tuple[set[int], list[list[EvaluationResult]]]] = []
    for policy in _group_by_policy(list(source_indices)):
        indices = {source_indices[evaluation] for evaluation in policy}
        for group_indices, policies in groups:
            if group_indices & indices:
                group_indices.update(indices)
                policies.append(policy)
                break
        else:
            groups.append((indices, [policy]))
    names = derive_names([[sources[index].path for index in sorted(indices)] for indices, _ in groups])
    return [Method(name, policies) for name, (_, policies) in zip(names, groups, strict=True)]


def _group_by_policy(evaluations: Sequence[EvaluationResult]) -> list[list[EvaluationResult]]:
    policies: list[list[EvaluationResult]] = []
    for evaluation in evaluations:
        for policy in policies:
            if all(_can_join(evaluation, other) for other in policy):
                policy.append(evaluation)
                break
        else:
            policies.append([evaluation])
    return policies


def _can_join(first: EvaluationResult, second: EvaluationResult) -> bool:
    """Return whether `first` and `second` are different episodes of the same policy.

    Evaluations with a common episode are never joined, because the code or weights may differ between them.
    """
    ignored = {*_IGNORED_SETTINGS, "masks", "agent"}
    if first.masks.keys().isdisjoint(second.masks):
        ignored.update(_SUITE_SETTINGS)
    elif first.cell and second.cell and first.cell.get("name") != second.cell.get("name"):
        return False  # The default cell depends on the other suites of an evaluation.
    first_agent, second_agent = (
        result.settings["agent"] or result.settings["checkpoint"] or DEFAULT_AGENT
        for result in (first, second)
    )
    return (
        first.episodes.keys().isdisjoint(second.episodes)
        and first_agent == second_agent
        and all(
            first.settings[name] == second.settings[name]
            for name in serialize_setup(Setup()).keys() - ignored
        )
        and not first.possible_mask_options.isdisjoint(second.possible_mask_options)
    )
