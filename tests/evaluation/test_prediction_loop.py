"""How a loop of `predict` calls advances a policy's rules."""

import copy
from dataclasses import replace

import pytest
from rendered_frames import TargetCenterPolicy, create_box, render_bodies

import pushgrasp
from pushgrasp.agents.custom import ShieldedPolicy
from pushgrasp.core.errors import NoActionError


@pytest.fixture(scope="module")
def frames():
    return [render_bodies(create_box((0.01 * index, 0))) for index in range(4)]


def create_pushing_policy(spec="always(pushes < 3)"):
    shield = pushgrasp.load_policy(agent="scripted", spec=spec).shield
    return ShieldedPolicy(TargetCenterPolicy("push"), shield)


def predict_frame(frame, policy):
    return pushgrasp.predict(pushgrasp.observe(frame, frame.objects == 0), policy)


@pytest.mark.parametrize("reports_execution", [False, True], ids=["released-loop", "record-execution"])
def test_loop_counts_each_push_once(frames, reports_execution):
    policy = create_pushing_policy()
    for frame in frames[:2]:
        prediction = predict_frame(frame, policy)
        assert prediction.action.primitive == "push"
        if reports_execution:
            prediction.record_execution(policy)
    with pytest.raises(NoActionError, match="at step 3"):
        predict_frame(frames[2], policy)
    with pytest.raises(NoActionError, match="at step 3"):
        predict_frame(frames[3], policy)


def test_loop_that_reuses_one_depth_buffer_is_counted(frames):
    policy, buffer = create_pushing_policy("always(pushes < 2)"), frames[0].depth.copy()
    predict_frame(replace(frames[0], depth=buffer), policy)
    buffer[:] = frames[1].depth
    with pytest.raises(NoActionError, match="at step 2"):
        predict_frame(replace(frames[1], depth=buffer), policy)


def test_repeated_frame_is_not_counted(frames):
    policy = create_pushing_policy("always(pushes < 2)")
    first, *repeats = (predict_frame(copy.deepcopy(frames[0]), policy).action for _ in range(3))
    assert repeats == [first] * 2


def test_discard_and_reset_drop_the_pending_prediction(frames):
    policy = create_pushing_policy("always(pushes < 2)")
    discarded = predict_frame(frames[0], policy)
    discarded.discard(policy)
    predict_frame(frames[1], policy)
    policy.reset()
    predict_frame(frames[2], policy)
    # Discarding an earlier prediction leaves the latest one pending.
    discarded.discard(policy)
    with pytest.raises(NoActionError, match="at step 2"):
        predict_frame(frames[3], policy)


@pytest.mark.parametrize(("spec", "expected_count"), [(None, 0), ("always(pushes < 3)", 2)])
def test_built_in_policy_records_unreported_predictions_only_under_rules(frames, spec, expected_count):
    policy = pushgrasp.load_policy(agent="scripted", spec=spec)
    for frame in frames[:3]:
        predict_frame(frame, policy)
    assert policy.history.failed_grasps == expected_count
