import itertools

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.spatial import ConvexHull

from pushgrasp.core.gripper import GRIPPERS
from pushgrasp.core.pose import compute_approach, compute_gripper_pose
from pushgrasp.safety.clearance import Region, Sweep, compute_clearance
from pushgrasp.safety.zonotope import compute_signed_distance

REGION = Region("glass", (0.60, 0.66), (-0.03, 0.03), (0.0, 0.12))


def compute_reference_distance(center, generators):
    """Return the distance from the origin to a zonotope, by bounded least squares."""
    return np.linalg.norm(lsq_linear(generators.T, -center, (-1, 1), method="bvls", tol=1e-14).fun)


def test_zonotope_distance_equals_least_squares_outside_and_the_convex_hull_inside():
    rng, signs, inside_count = np.random.default_rng(0), list(itertools.product((-1, 1), repeat=8)), 0
    for index in range(300):
        generators, center = rng.normal(0, 0.03, (8, 3)), rng.normal(0, 0.12, 3)
        generators[:3] = np.diag(rng.uniform(0.001, 0.1, 3))
        if index % 2:  # Zero, parallel and coplanar generators
            generators[3], generators[4], generators[5:, 1] = 0, generators[0] * 0.7, 0
        expected = ConvexHull(center + signs @ generators).equations[:, 3].max()
        inside_count += expected < 0
        expected = expected if expected < 0 else compute_reference_distance(center, generators)
        assert compute_signed_distance(center, generators, np.inf) == pytest.approx(expected, abs=1e-7)
    assert 30 < inside_count < 270


@pytest.mark.parametrize("name", GRIPPERS)
@pytest.mark.parametrize("tilt", [0, 20, 45])
def test_clearance_equals_the_distance_to_the_gripper_boxes(name, tilt):
    rng, gripper = np.random.default_rng(0), GRIPPERS[name]
    for x, y, z, yaw, azimuth in rng.uniform((0.4, -0.15, 0, -4, -4), (0.6, 0.15, 0.2, 4, 4), (15, 5)):
        approach = compute_approach(tilt, azimuth)
        sweep = Sweep((x, x), (y, y), (z, z), np.array([[yaw]]), np.array(0.0), approach[None])
        axes, distances = compute_gripper_pose((x, y, z), yaw, approach)[:3, :3].T, []
        for box in gripper.compute_boxes(0.0):
            center = (x, y, z) + box.x * axes[0] - (box.bottom + box.top) / 2 * axes[2] - (0.63, 0, 0.06)
            half_extents = np.array([box.half_x, box.half_y, (box.top - box.bottom) / 2])
            generators = np.vstack([np.diag([0.03, 0.03, 0.06]), half_extents[:, None] * axes])
            distances.append(compute_reference_distance(center, generators))
        actual = compute_clearance(sweep, gripper, REGION).item()
        assert max(actual, 0) == pytest.approx(min(distances), abs=1e-7)


def test_small_tilt_gives_the_vertical_clearance_and_penetration_depth():
    rng, gripper = np.random.default_rng(0), GRIPPERS["rg2"]
    x, y, z, yaw = rng.uniform((0.45, -0.15, 0, -4), (0.7, 0.15, 0.15, 4), (1, 300, 4)).transpose(2, 0, 1)
    segments = (x, x + 0.1 * np.sin(yaw)), (y, y - 0.1 * np.cos(yaw)), (z, z + 0.1), yaw, np.array(0.05)
    expected = compute_clearance(Sweep(*segments), gripper, REGION)
    actual = compute_clearance(Sweep(*segments, compute_approach(1e-5, yaw[0])), gripper, REGION)
    assert expected.min() < 0 < expected.max()
    np.testing.assert_allclose(actual, expected, atol=1e-6)
