import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp import Action, Gripper
from pushgrasp.core.motion import Motion
from pushgrasp.core.pose import compute_approach, project_to_height
from pushgrasp.viz.paths import (
    APPROACH_LINE_LENGTH,
    compute_action_polylines,
    compute_push_fraction,
    simplify_path,
)

ANGLES = st.floats(-np.pi, np.pi)


@given(st.sampled_from(["push", "grasp", "remove"]), ANGLES, st.sampled_from([0, 15, 45]), ANGLES)
def test_fingertips_are_drawn_in_gripper_frame(primitive, yaw, tilt, azimuth):
    position, approach = np.array([0.5, 0, 0.02]), compute_approach(tilt, azimuth)
    end = position + 0.05 * np.array([np.cos(yaw), np.sin(yaw), 0]) if primitive == "push" else None
    action = Action(primitive, position, yaw, end, 0.05 * (end is None), approach)
    polylines = compute_action_polylines(action, Gripper())
    pads = np.array([polyline for polyline in polylines if len(polyline) == 5])
    x, y, z = np.moveaxis((pads - position) @ action.pose[:3, :3], -1, 0)
    assert (len(pads), np.abs(z).max()) == pytest.approx((2, 0), abs=1e-9)
    assert (np.abs(x).min(), np.abs(y).max()) == pytest.approx(
        (action.opening / 2, Gripper().finger_width / 2), abs=1e-9
    )
    approach_line = [position - APPROACH_LINE_LENGTH * approach, position]
    assert any(len(line) == 2 and np.allclose(line, approach_line) for line in polylines) == (tilt > 0)


@given(st.sampled_from([0, 30, 45]), ANGLES, st.sampled_from([0, 0.25, 1]))
def test_push_fraction_ignores_approach_and_retreat(tilt, azimuth, expected):
    action = Action("push", (0.5, 0, 0.01), 0.0, (0.6, 0, 0.01), approach=compute_approach(tilt, azimuth))
    stroke = np.array([action.position, (0.5 + 0.1 * expected, 0, 0.01)])
    start, end = project_to_height(stroke, action.approach, 0.25)
    motion = Motion(np.array([start, *stroke, end]), np.zeros(4), np.zeros(4))
    assert compute_push_fraction(action, motion) == pytest.approx(expected)


def test_simplified_path_keeps_corners_and_reversals():
    corners = np.array([(0, 0, 0.25), (0, 0, 0), (0.1, 0, 0), (0.05, 0, 0), (0.05, 0, 0.25)])
    points = np.column_stack([np.interp(np.linspace(0, 4, 81), range(5), axis) for axis in corners.T])
    assert simplify_path(points) == pytest.approx(corners)
