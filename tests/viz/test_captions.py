from dataclasses import replace

import numpy as np
import pytest

from pushgrasp import Action, Decision
from pushgrasp.agents.policy import Affordances, Choice
from pushgrasp.core.action import ActionBatch
from pushgrasp.core.pose import compute_approach
from pushgrasp.viz.captions import explain_decision

PUSH = Action("push", (0.5, 0, 0.01), 0.0, (0.55, 0, 0.01))
GRASP = Action("grasp", (0.5, 0, 0.01), 0.0)
TILTED_GRASP = replace(GRASP, approach=compute_approach(30, 0))


@pytest.mark.parametrize(
    ("action", "is_feasible", "is_allowed", "expected"),
    [
        (PUSH, False, False, "No grasp fits around the target, so it pushes to make room (score 0.80)."),
        (PUSH, True, False, "The rules forbid every grasp that fits, so it pushes (score 0.80)."),
        (
            PUSH,
            True,
            True,
            "The best grasp that fits scores 0.30, but DQAC is 90 % for a push, so it pushes (score 0.80).",
        ),
        (
            TILTED_GRASP,
            False,
            False,
            "No vertical grasp fits around the target, so it grasps at a tilt of 30°.",
        ),
        (
            TILTED_GRASP,
            True,
            True,
            "The best vertical grasp that fits scores 0.30, and it grasps at a tilt of 30° instead.",
        ),
    ],
)
def test_reason_is_derived_from_maps(action, is_feasible, is_allowed, expected):
    def stack_maps(push, grasp):
        return np.array([np.full((16, 2, 2), push), np.full((16, 2, 2), grasp)])

    best = None if action.tilt else (0, 0, 0, 0)
    masks = stack_maps(True, is_feasible), stack_maps(True, is_allowed)
    maps = Affordances(np.zeros(2), 0.004, stack_maps(0.8, 0.3), *masks, best)
    assert (
        explain_decision(Decision(action, maps, Choice(np.array([0.9, 0.1]), np.zeros((2, 2))))) == expected
    )


@pytest.mark.parametrize(
    ("samples", "forbidden", "expected"),
    [
        ([PUSH, GRASP], [False, False], "It draws 2 samples. It pushes, which is one of the samples."),
        ([PUSH, GRASP], [False, True], "forbid 1. It pushes, which is one of the allowed samples."),
        ([PUSH, GRASP], [True, True], "forbid all. It pushes, which is one of the forbidden samples."),
        ([GRASP, GRASP], [True, True], "forbid all. It takes none of them, and instead pushes"),
    ],
)
def test_reason_states_whether_action_is_a_sample(samples, forbidden, expected):
    assert expected in explain_decision(
        Decision(PUSH, samples=ActionBatch.from_actions(samples)), np.array(forbidden)
    )
