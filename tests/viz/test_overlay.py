import numpy as np
import pytest

from pushgrasp.core.action import Action
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.pose import compute_approach
from pushgrasp.viz.overlay import compute_action_polylines


@pytest.mark.parametrize("tilt", [0, 30])
def test_fingers_are_drawn_in_the_frame_of_the_gripper(tilt):
    action = Action("grasp", (0.5, 0, 0.02), 0.4, opening=0.06, approach=tuple(compute_approach(tilt, 1.0)))
    points = np.vstack(compute_action_polylines(action, Gripper(finger_thickness=0.01, finger_width=0.02)))
    in_gripper_frame = (points - action.position) @ action.pose[:3, :3]
    assert in_gripper_frame.min(axis=0) == pytest.approx((-0.04, -0.01, -0.05))
    assert in_gripper_frame.max(axis=0) == pytest.approx((0.04, 0.01, 0))
