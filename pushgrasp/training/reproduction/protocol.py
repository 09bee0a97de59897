"""The paper's three tests: their scenes, their limits, and the scoring of an episode."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import Case, Limits, build_file_cases, build_suite_cases

ACTION_LIMIT = 5
_FILE_PATTERNS = {"tight": "coordination-*.txt", "occluded": "exploration-*.txt"}


class Reading(NamedTuple):
    """One way to score the episodes of a test."""

    test: str
    rule: str
    """Empty if the test has only one reading."""


ONE_ACTION, ONE_GRASP = Reading("loose", "one action"), Reading("loose", "one grasp")
READINGS = (ONE_ACTION, ONE_GRASP, Reading("tight", ""), Reading("occluded", ""))


def build_test_cases(scene_directory: Path | None) -> list[Case]:
    """Return the cases of all tests. The `suite` of a case is its test.

    A loose episode may last `ACTION_LIMIT` actions. The policy is not told its limit, so one episode gives
    the result of both readings.
    """
    cases = [replace(case, limits=Limits(ACTION_LIMIT)) for case in build_suite_cases("loose")]
    for test, pattern in _FILE_PATTERNS.items():
        if scene_directory is None:
            cases += build_suite_cases(test)
            continue
        if not (paths := sorted(scene_directory.glob(pattern))):
            raise InputError(f"--scenes {scene_directory} has no {pattern} files for the {test} test")
        for case in build_file_cases(paths):
            assert isinstance(case.source, Scene)
            exploring_count = max(len(case.source.bodies) - 2, 0) * (test == "occluded")
            cases.append(replace(case, suite=test, limits=Limits(ACTION_LIMIT, exploring_count)))
    return cases


def score_episode(record: Mapping[str, Any], reading: Reading) -> tuple[bool, int]:
    """Return the success and the action count of an episode's `record`. A failure counts as the limit."""
    primitives = [action["primitive"] for action in record["actions"]]
    if reading == ONE_ACTION:
        return record["success"] and len(primitives) == 1, 1
    if reading == ONE_GRASP and primitives.count("grasp") != 1:
        return False, ACTION_LIMIT
    return record["success"], record["counted_actions"]
