"""The path check of a real arm."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pushgrasp.cells.loading import CELLS
from pushgrasp.core.cell import Fixture
from pushgrasp.core.pose import compute_gripper_pose
from pushgrasp.hardware.limits import compute_tool_boxes, find_path_violation


@given(st.tuples(*[st.floats(-0.12, 0.12)] * 3), st.tuples(*[st.floats(-0.3, 0.3)] * 3))
def test_pose_with_any_point_of_the_tool_in_a_fixture_is_refused(offset, rotation):
    post = Fixture((0.43, -0.03, 0.0), (0.47, 0.03, 0.3))
    cell, pose = (
        replace(CELLS["table"], fixtures=(post,)),
        compute_gripper_pose(np.add((0.45, 0, 0.25), offset), 0.0),
    )
    pose[:3, :3] = Rotation.from_rotvec(rotation).as_matrix() @ pose[:3, :3]
    boxes = compute_tool_boxes(cell, 0.05)
    grid = np.moveaxis(np.indices((15, 15, 15)), 0, -1).reshape(-1, 1, 3) / 7 - 1
    points = (boxes[:, 0] + grid * boxes[:, 1]) @ pose[:3, :3].T + pose[:3, 3]
    distance = np.linalg.norm(points - points.clip(post.min, post.max), axis=-1).min()
    violation = find_path_violation(cell, [pose], boxes)
    assert violation if distance == 0 else distance < 0.01 or "gripper would hit" not in str(violation)
