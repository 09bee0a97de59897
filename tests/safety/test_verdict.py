import numpy as np
import pytest
from shield_cases import (
    BOX_RULE,
    KEEP_OUT_RULE,
    TOWARD_NEGATIVE_X,
    TOWARD_POSITIVE_X,
    create_grasp,
    create_push,
    create_step,
    evaluate_steps,
)

from pushgrasp import Action
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.safety.verdict import compute_mean_robustness


def test_verdict_uses_the_executed_motion():
    verdict = evaluate_steps("always(y <= 0.1)", create_step(create_grasp(y=0.09), error=0.02))
    assert (verdict.satisfied, verdict.robustness) == (False, pytest.approx(-0.01))


def test_conditions_are_combined_point_by_point():
    assert evaluate_steps(BOX_RULE, create_step(create_push(0.53, 0.02, 0))).robustness == pytest.approx(
        -0.02
    )
    assert evaluate_steps(BOX_RULE, create_step(create_push(0.50, 0.02, -np.pi / 4))).satisfied


def test_clearance_includes_the_gripper_body():
    step = create_step(create_grasp(0.57, yaw=np.pi / 2))
    assert not evaluate_steps(KEEP_OUT_RULE, step).satisfied
    assert evaluate_steps(KEEP_OUT_RULE.replace("0.12", "0.05"), step).robustness == pytest.approx(0.01)


def test_gripper_body_tilts_with_the_approach():
    away, over = (
        create_step(create_grasp(0.57, yaw=np.pi / 2, approach=approach))
        for approach in (TOWARD_POSITIVE_X, TOWARD_NEGATIVE_X)
    )
    # The nearest point is a fingertip's edge, at half of the finger width from the midpoint.
    expected = 0.03 - 0.01 * np.cos(np.radians(30)) - 0.01
    assert evaluate_steps(KEEP_OUT_RULE, away).robustness == pytest.approx(expected)
    assert evaluate_steps(KEEP_OUT_RULE, over).robustness < -0.03


def test_verdict_reads_the_target_and_the_outcome():
    steps = (
        create_step(create_push(0.4, 0, 0), target_after=(0.53, 0.04, 0.02)),
        create_step(create_grasp(), lifted=True),
    )
    assert evaluate_steps("always(target_moved <= 0.06)", *steps).robustness == pytest.approx(0.01)
    assert evaluate_steps("eventually[0,1](lifted)", *steps).satisfied
    assert not evaluate_steps("eventually[0,0](lifted)", *steps).satisfied
    target_lost = create_step(create_grasp(), target_after=[np.nan] * 3)
    assert evaluate_steps("always(target_y <= 1)", target_lost).robustness == -np.inf


def test_wait_counts_as_an_action_and_has_no_path():
    wait = create_step(Action("wait", (0.5, 0.2, TRAVEL_HEIGHT), 0))
    assert evaluate_steps("always(y <= 0.1)", wait).robustness == np.inf
    assert not evaluate_steps("eventually(y <= 0.1)", wait).satisfied
    assert not evaluate_steps("always(y <= 0.1 and actions <= 1)", wait, wait).satisfied


def test_mean_robustness_ignores_infinite_values():
    assert compute_mean_robustness([np.inf, 1.0, 2.0]) == 1.5
    assert compute_mean_robustness([np.inf]) is None
