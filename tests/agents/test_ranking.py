import json
import math
from itertools import combinations

import numpy as np
import pytest
from heightmaps import blocks
from rendered_frames import TargetCenterPolicy, create_transform, render_bodies, transform_world

import pushgrasp
from pushgrasp import InputError, NoActionError, load_policy
from pushgrasp.agents.ranking import rank_distinct_actions
from pushgrasp.core.action import GRASP, PUSH, ActionBatch

ISOLATED = blocks((0, 0, 0.1, 0.04, 0.05))
ENCLOSED = blocks((0, 0, 0.05, 0.05, 0.05), (0, 0, 0.15, 0.15, 0.05))
AT_TOTE_WALL = blocks((0, 0.133, 0.03, 0.03, 0.03))


@pytest.mark.parametrize(
    ("options", "observation"),
    [
        ({}, ISOLATED),
        ({}, ENCLOSED),
        ({"cell": "tote", "max_tilt": 30}, AT_TOTE_WALL),
        ({"agent": "random"}, ISOLATED),
        ({"agent": "diffusion"}, ENCLOSED),
        ({"agent": "decision-diffuser"}, ENCLOSED),
        ({"agent": "scripted", "task": "clear"}, ISOLATED),
    ],
    ids=["grasp", "push", "tilt", "random", "diffusion", "decision-diffuser", "clear"],
)
def test_ranking_is_distinct_sorted_stateless_and_starts_with_the_proposal(options, observation):
    policy = load_policy(device="cpu", **options)
    expected = policy.propose(observation).action
    ranked = policy.rank_actions(observation)
    assert 2 <= len(ranked) <= 5
    assert ranked[0].action == expected == policy.act(observation)
    values = [1, *(candidate.value for candidate in ranked), 0]
    assert values == sorted(values, reverse=True)
    if "max_tilt" in options:
        assert any(candidate.action.tilt for candidate in ranked)
    for first, second in combinations((candidate.action for candidate in ranked), 2):
        cosine = math.cos(first.yaw - second.yaw)
        assert (
            first.primitive != second.primitive
            or math.dist(first.position, second.position) >= 0.02
            or (cosine if first.end else abs(cosine)) <= math.cos(math.radians(30))
        )


def test_twins_neighbors_and_forbidden_actions_are_omitted():
    rows = [
        (GRASP, 0.0, 0.0, 2.0),
        (GRASP, 0.0, math.pi, 2.0),
        (GRASP, 0.004, 0.0, 1.9),
        (GRASP, 0.0, math.pi / 2, 1.0),
        (GRASP, 0.05, 0.0, -3.0),
        (GRASP, 0.1, 0.0, -np.inf),
        (PUSH, 0.0, 0.0, 3.0),
        (PUSH, -0.03, 0.0, 2.5),
        (PUSH, 0.0, math.pi, 0.0),
    ]
    primitive, x, yaw, logits = map(np.array, zip(*rows, strict=True))
    position = np.outer(x, (1, 0, 0))
    actions = ActionBatch(primitive, position, yaw, position)
    ranked = list(rank_distinct_actions(actions, logits, 0, None))
    assert [candidate.action for candidate in ranked] == [actions[index] for index in (0, 3, 6, 8, 4)]
    assert [candidate.value for candidate in ranked] == pytest.approx([0.88, 0.73, 0.73, 0.5, 0.05], abs=0.01)


@pytest.mark.parametrize("decoding", ["hard", "filter"])
def test_forbidden_primitive_is_not_ranked(decoding):
    def get_primitives(spec):
        policy = load_policy(agent="scripted", spec=spec, decoding=decoding)
        return {candidate.action.primitive for candidate in policy.rank_actions(ISOLATED, 20)}

    assert get_primitives(None) == {"grasp", "push"}
    assert get_primitives("always(pushes < 1)") == {"grasp"}


def test_plain_policy_ranks_its_one_action_under_the_shield():
    def rank_push(**options):
        return load_policy(agent=lambda: TargetCenterPolicy("push"), **options).rank_actions(ISOLATED)

    assert [(item.action.primitive, item.value) for item in rank_push()] == [("push", 1)]
    filtered = rank_push(spec="always(pushes < 1)", decoding="filter")
    assert [(item.action.primitive, item.value) for item in filtered] == [("wait", 0)]
    with pytest.raises(NoActionError, match="allows no action"):
        rank_push(spec="always(pushes < 1)")


@pytest.mark.parametrize("count", [0, -1, 2.5])
def test_invalid_count_raises_input_error(count):
    with pytest.raises(InputError, match="count must be a positive integer"):
        load_policy(agent="scripted").rank_actions(ISOLATED, count)


def test_prediction_lists_world_candidates_and_records_only_the_executed_one(tmp_path):
    frame, policy = render_bodies(), load_policy(agent="scripted")
    tabletop = pushgrasp.observe(transform_world(frame, create_transform((0, 0, 0.75))), frame.objects == 0)
    single, prediction = pushgrasp.predict(tabletop, policy), pushgrasp.predict(tabletop, policy, top=3)
    fields = json.loads(prediction.save(tmp_path)[0].read_text())
    candidates = fields.pop("candidates")
    assert fields == {**single.to_json(), "mask": "mask.png"}
    assert len(candidates) == 3
    assert (candidates[0]["pose"], candidates[0]["in_camera"]) == (fields["pose"], fields["in_camera"])
    assert all(0.75 < item["pose"][2][3] < 0.8 and 0 <= item["value"] <= 1 for item in candidates)
    assert (prediction.overlay() != single.overlay()).any()
    with pytest.raises(InputError, match="candidate_index must be from 0 to 2"):
        prediction.record_execution(policy, 3)
    prediction.record_execution(policy, 2)
    assert [record.action for record in policy.history.records] == [prediction.policy_candidates[2].action]
