import numpy as np
import pytest

from pushgrasp.core.action import GRASP, PUSH, REMOVE
from pushgrasp.training.affordance.rewards import ActionOutcome, RewardConfig, create_reward


def create_outcome(primitive, next_state_value, **flags):
    return ActionOutcome(primitive, False, True, False, np.zeros(3), next_state_value, **flags)


@pytest.mark.parametrize("failed_grasp", [0.3, 10.0])
@pytest.mark.parametrize("next_state_value", [0.0, 0.05, 0.9])
def test_penalties_never_make_a_return_negative(failed_grasp, next_state_value):
    reward = create_reward("return", RewardConfig(failed_grasp=failed_grasp))
    for primitive, flags in [(GRASP, {}), (PUSH, {"jammed": True}), (REMOVE, {"toppled": True})]:
        penalty = -reward.compute_selector_reward(create_outcome(primitive, next_state_value, **flags))
        assert (penalty > 0) == (next_state_value > 0)
        assert penalty <= reward.discount * next_state_value + 1e-9


def test_removal_that_exposes_no_grasp_keeps_the_value_of_the_next_state():
    outcome = create_outcome(REMOVE, 0.4, removed_object=True)
    assert create_reward("return", RewardConfig(removal_bonus=0)).compute_map_label(outcome) == pytest.approx(
        0.4
    )
    assert 0.4 < create_reward("return", RewardConfig()).compute_map_label(outcome) < 0.6
    assert create_reward("graspability", RewardConfig()).compute_map_label(outcome) == 0
