"""Forward and inverse kinematics."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp.core.arms import ARMS
from pushgrasp.core.errors import InputError
from pushgrasp.core.kinematics import UrKinematics
from pushgrasp.core.pose import compute_approach, compute_gripper_pose

angles = st.floats(-3.1, 3.1)


@given(
    st.sampled_from(sorted(ARMS)),
    angles,
    st.floats(0.25, 0.72),
    st.floats(0, 1),
    angles,
    st.floats(0, 45),
    angles,
)
def test_inverse_kinematics_inverts_forward_up_to_the_max_height(
    arm, bearing, radius, fraction, yaw, tilt, azimuth
):
    kinematics, approach = UrKinematics(ARMS[arm], 0.223, bearing), compute_approach(tilt, azimuth)
    wrist_xy = radius * np.array([np.cos(bearing), np.sin(bearing)])
    xy = wrist_xy - kinematics.compute_wrist_center(np.zeros(3), approach)[:2]
    max_height = kinematics.compute_max_height(xy, approach, yaw)
    tip = (*xy, 0.999 * fraction * max_height)
    pose = kinematics.compute_link_frames(kinematics.solve_joints(tip, yaw, approach))[6]
    pose[:3, 3] += kinematics.tool_length * pose[:3, 2]
    np.testing.assert_allclose(pose, compute_gripper_pose(tip, yaw, approach), atol=1e-9)
    _, is_valid = kinematics.solve_reachable_joints([tip, (*xy, max_height + 0.001)], yaw, approach)
    assert is_valid.tolist() == [True, False]
    with pytest.raises(InputError, match="cannot reach"):
        kinematics.solve_joints((*xy, max_height + 0.02), yaw, approach)


@pytest.mark.parametrize(
    ("arm", "expected"), [("ur5", (-0.81725, -0.19145, -0.005491)), ("ur5e", (-0.8172, -0.2329, 0.0628))]
)
def test_flange_at_zero_angles_matches_the_dh_table(arm, expected):
    np.testing.assert_allclose(
        UrKinematics(ARMS[arm], 0.0).compute_link_frames(np.zeros(6))[6, :3, 3], expected, atol=1e-6
    )
