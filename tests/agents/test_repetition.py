import numpy as np
import pytest
from heightmaps import blocks
from scipy.special import expit

from pushgrasp import Action, load_policy
from pushgrasp.agents.history import ActionRecord
from pushgrasp.agents.repetition import DEFAULT_PARAMETERS, compute_distances, compute_penalty, fit_parameters
from pushgrasp.core.action import GRASP, ActionBatch
from pushgrasp.core.pose import compute_approach


def test_penalty_falls_with_distance_tilt_and_changed_area():
    executed = Action("grasp", (0.5, 0, 0.01), 0.0)
    actions = ActionBatch.from_actions(
        [
            Action("grasp", (0.5, 0, 0.01), np.pi),
            Action("grasp", (0.55, 0, 0.01), 0.0),
            Action("remove", (0.5, 0, 0.01), 0.0),
            Action("grasp", (0.5, 0, 0.01), 0.0, approach=compute_approach(45, 0.0)),
        ]
    )

    def compute_penalties(changed_area):
        distances = compute_distances(actions, [ActionRecord(executed, changed_area)])
        return compute_penalty(DEFAULT_PARAMETERS, actions.primitive, distances)

    assert compute_penalties(0.0) == pytest.approx([6, 0, 0, 0.96], abs=0.01)
    assert compute_penalties(0.003).max() < 0.1


def test_fit_recovers_the_parameters():
    rng, expected = np.random.default_rng(0), DEFAULT_PARAMETERS.copy()
    expected[GRASP, :2] = np.log([2.0, 0.03])
    primitive, logits = np.full(20_000, GRASP), rng.normal(1, 1, 20_000)
    distances = (rng.random((20_000, 1, 3)) ** 2 * (0.06**2, 0.3, 4e-4)).astype(np.float32)
    values = rng.random(20_000) < expit(logits - 0.7 - compute_penalty(expected, primitive, distances))
    actual = DEFAULT_PARAMETERS
    for _ in range(6):
        actual, retry_penalty = fit_parameters(actual, primitive, distances, logits, values.astype(float))
    assert np.exp(actual[GRASP, :2]) == pytest.approx([2.0, 0.03], rel=0.3)
    assert retry_penalty == pytest.approx(0.7, abs=0.2)


@pytest.mark.parametrize("agent", ["dqac", "scripted"])
def test_failed_action_is_not_repeated_while_the_scene_is_unchanged(agent):
    observation = blocks((0, 0, 0.05, 0.05, 0.02), (0, 0, 0.04, 0.12, 0.06), (0, 0, 0.15, 0.15, 0.02))
    observation.height[np.abs(np.arange(224) - 112) < 30, 102:122] = 0.06
    policy = load_policy(agent=agent, cell="bin")
    actions = [policy.act(observation) for _ in range(12)]
    for index, action in enumerate(actions[1:], 1):
        records = [ActionRecord(earlier) for earlier in actions[:index]]
        squared_meters, misalignment, _ = compute_distances(ActionBatch.from_actions([action]), records)[0].T
        assert ((squared_meters > 0.01**2) | (misalignment > 0.09)).all()
