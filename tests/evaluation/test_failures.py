from pathlib import Path

import pytest

from pushgrasp.evaluation.failures import FAILURE_REASONS, classify_failure


def create_action(primitive, **values):
    return {
        "primitive": primitive,
        "grasped": False,
        "fault": None,
        "taken": [],
        "target_visible": True,
    } | values


PUSH, FAILED_GRASP = create_action("push"), create_action("grasp")
HIDDEN_PUSH, BLOCKED_GRASP = (
    create_action("push", target_visible=False),
    create_action("grasp", fault="blocked"),
)
CASES = [
    ("success", [FAILED_GRASP], None),
    ("exploded", [FAILED_GRASP], "physics exploded"),
    ("pushed out", [FAILED_GRASP, PUSH], "pushed out"),
    ("refused", [], "no feasible action"),
    ("out of actions", [HIDDEN_PUSH, HIDDEN_PUSH], "never uncovered"),
    ("out of actions", [HIDDEN_PUSH, FAILED_GRASP], "grasps failed"),
    ("out of actions", [BLOCKED_GRASP, BLOCKED_GRASP, FAILED_GRASP], "approach blocked"),
    ("out of actions", [BLOCKED_GRASP, FAILED_GRASP], "grasps failed"),
    ("out of actions", [create_action("push", fault="jammed")], "pushes jammed"),
    ("out of actions", [create_action("grasp", fault="collided")], "arm collided"),
    ("out of actions", [create_action("grasp", fault="unreachable")], "pose unreachable"),
    ("out of actions", [create_action("grasp", taken=[3])], "wrong object taken"),
    ("out of actions", [create_action("remove"), PUSH, PUSH], "removals failed"),
    ("out of actions", [create_action("wait")], "stopped by rules"),
    (
        "out of actions",
        [create_action("remove", taken=[1]), PUSH, PUSH, FAILED_GRASP],
        "action limit reached",
    ),
]


@pytest.mark.parametrize(("outcome", "actions", "expected"), CASES)
def test_failure_reason(outcome, actions, expected):
    assert classify_failure(outcome, actions) == expected


def test_clearing_has_no_target_to_uncover():
    assert classify_failure("out of actions", [HIDDEN_PUSH], has_target=False) == "action limit reached"


def test_every_reason_is_tested_and_documented():
    manual = (Path(__file__).parents[2] / "docs" / "evaluation.md").read_text(encoding="utf-8")
    assert {expected for *_, expected in CASES} == {None, *FAILURE_REASONS}
    assert [reason for reason in FAILURE_REASONS if f"| `{reason}` |" not in manual] == []
