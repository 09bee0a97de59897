"""Geometric queries in the gripper's frame."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pushgrasp.core.cell import PAPER
from pushgrasp.core.pose import compute_approach, compute_gripper_pose
from pushgrasp.scenes.generators import packed
from pushgrasp.sim.free_space import CollisionMeshes, CollisionQuery


@given(
    st.integers(0, 4), st.floats(0.47, 0.53), st.floats(-3, 3), st.sampled_from([0, 20, 45]), st.floats(-3, 3)
)
def test_clipped_bounds_contain_every_surface_point_in_the_box(seed, x, yaw, tilt, azimuth):
    scene, rng = packed(np.random.default_rng(seed)), np.random.default_rng(0)
    low, high, approach = (-0.06, -0.05, 0.01), (0.07, 0.05, 0.045), tuple(compute_approach(tilt, azimuth))
    tip = (*(scene.poses[0, :2] + np.array([x - 0.5, 0])), 0)
    query = CollisionQuery(CollisionMeshes(scene), scene.poses, PAPER.gripper, tip, yaw, approach)
    axes, point_count = compute_gripper_pose(tip, yaw, approach)[:3, :3] * (1, -1, -1), 0
    for body, (minimum, maximum) in zip(scene.bodies, query.compute_bounds(low, high), strict=True):
        samples = (rng.dirichlet(np.ones(3), 50) @ (body.shape.triangles * body.scale)).reshape(-1, 3)
        points = (Rotation.from_quat(body.pose[3:]).apply(samples) + body.pose[:3] - tip) @ axes
        inside = points[((points > low) & (points < high)).all(axis=1)]
        assert ((inside >= minimum - 1e-9) & (inside <= maximum + 1e-9)).all()
        assert ((minimum >= np.subtract(low, 1e-9)) & (maximum <= np.add(high, 1e-9))).all()
        point_count += len(inside)
    assert point_count > 0
