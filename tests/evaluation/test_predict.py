import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rendered_frames import (
    BLUE,
    OBLIQUE,
    TARGET_XY,
    TargetCenterPolicy,
    create_box,
    create_transform,
    render_bodies,
    render_full_bin,
    transform_world,
)

from pushgrasp.agents.registry import load_policy
from pushgrasp.cells.loading import load_cell
from pushgrasp.core.camera import Camera
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.core.pose import compute_approach
from pushgrasp.evaluation.predict import predict
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.perception.tabletop import observe


@settings(max_examples=10)
@given(st.floats(-3, 3), st.tuples(*[st.floats(-2, 2)] * 3), st.booleans())
def test_action_is_in_the_world_frame_of_the_pose(yaw, translation, is_noisy):
    transform = create_transform(translation, (0, 0, yaw))
    frame = transform_world(render_bodies(), transform)
    frame = SensorModel().corrupt(frame, np.random.default_rng(0), np.eye(4)) if is_noisy else frame
    action = predict(observe(frame, frame.objects == 0), TargetCenterPolicy()).action
    expected = transform @ (*TARGET_XY, 0.02, 1)
    assert action.position[:2] == pytest.approx(expected[:2], abs=0.004)
    assert action.position[2] == pytest.approx(expected[2], abs=0.001)


def test_push_follows_a_tilted_table():
    frame = transform_world(render_bodies(), create_transform(rotation=(0, -0.1, 0)))
    tabletop = observe(frame, frame.objects == 0)
    action = predict(tabletop, TargetCenterPolicy("push")).action
    assert tabletop.table.tilt == pytest.approx(0.1, abs=0.002)
    for x, _, z in (action.position, action.end):
        assert z - x * math.tan(0.1) == pytest.approx(0.021, abs=0.001)


def test_action_in_the_camera_frame_needs_no_pose():
    frame, pose = render_bodies(), OBLIQUE.world_from_camera
    tabletop = observe(transform_world(frame, np.linalg.inv(pose)), frame.objects == 0, posed=False)
    fields = predict(tabletop, TargetCenterPolicy()).to_json()
    assert (fields["frame"], fields["position"][2]) == ("table", pytest.approx(0.02))
    assert pose @ (*fields["in_camera"]["position"], 1) == pytest.approx((*TARGET_XY, 0.02, 1), abs=0.004)
    assert pose[:3, :3] @ fields["in_camera"]["approach"] == pytest.approx((0, 0, -1), abs=0.002)


def test_tilted_action_has_consistent_poses_in_the_world_and_camera_frames():
    frame = transform_world(render_bodies(), create_transform((0, 0, 0.75)))
    approach = compute_approach(30, 0.5)
    prediction = predict(observe(frame, frame.objects == 0), TargetCenterPolicy(approach=tuple(approach)))
    fields = prediction.to_json()
    pose, in_camera = np.array(fields["pose"]), fields["in_camera"]
    assert pose[:3, 2] == pytest.approx(approach)
    assert pose[:3, 3] == pytest.approx((*TARGET_XY, 0.77), abs=0.004)
    assert frame.camera.world_from_camera @ in_camera["pose"] == pytest.approx(pose)
    expected_columns = np.transpose([in_camera[name] for name in ("direction", "approach", "position")])
    assert np.array(in_camera["pose"])[:3, [0, 2, 3]] == pytest.approx(expected_columns)
    assert "tilt 30 deg" in prediction.summary


@pytest.mark.parametrize(("height", "message"), [(0.002, "too thin"), (0.3, "too tall")])
def test_ungraspable_target_raises_with_its_cause(height, message):
    frame = render_bodies(create_box(size=(0.05, 0.05, height)))
    with pytest.raises(PushGraspError, match=message):
        predict(observe(frame, frame.objects == 0), load_policy(agent="scripted"))


@pytest.mark.slow
def test_target_on_top_of_a_full_bin_is_grasped():
    frame = render_full_bin()
    action = predict(observe(frame, frame.objects == 0), load_policy(gripper="rg2-110")).action
    assert action.primitive == "grasp"
    assert math.dist(action.position[:2], TARGET_XY) < 0.03
    assert 0.1 < action.position[2] < 0.14


@pytest.mark.slow
def test_bar_in_front_of_tall_objects_is_grasped_from_an_oblique_view():
    camera = Camera.looking_at((0.52, -0.39, 0.41), (*TARGET_XY, 0.05), (0, 0, 1), 300, (240, 320))
    posts = [create_box((x, 0.11), (0.05, 0.05, 0.16), BLUE) for x in (-0.06, 0.06)]
    frame = render_bodies(create_box(size=(0.15, 0.06, 0.06), rotation=(0, 0, -0.6)), *posts, camera=camera)
    action = predict(observe(frame, frame.objects == 0), load_policy(gripper="rg2")).action
    assert action.primitive == "grasp"
    assert math.dist(action.position[:2], TARGET_XY) < 0.06


@pytest.mark.parametrize("agent", ["scripted", pytest.param("dqac", marks=pytest.mark.slow)])
def test_only_an_executed_action_counts_as_tried(agent):
    frame = render_bodies()
    tabletop, policy = observe(frame, frame.objects == 0), load_policy(agent=agent)
    first, *repeats = (predict(tabletop, policy) for _ in range(6))
    assert [prediction.action for prediction in repeats] == [first.action] * 5
    first.record_execution(policy)
    assert predict(tabletop, policy).action != first.action


def test_rules_cell_and_gripper_are_validated_against_the_frame():
    frame = transform_world(render_bodies(), create_transform((0, 0, -0.2)))
    tabletop, unposed = (observe(frame, frame.objects == 0, posed=posed) for posed in (True, False))
    policy = load_policy(agent="scripted", spec="always(z >= 0)")
    with pytest.raises(InputError, match="count from the table"):
        predict(tabletop, policy)
    assert predict(tabletop, policy, spec_z_from_table=True).action.position[2] < -0.15
    with pytest.raises(InputError, match="needs --pose"):
        predict(unposed, policy)
    with pytest.raises(InputError, match="table is seen at"):
        predict(tabletop, load_policy(agent="scripted", cell=load_cell("bin")))
    with pytest.raises(InputError, match="another gripper"):
        predict(tabletop, load_policy(agent="scripted", gripper="panda"), "rg2")
