"""Collision checks between solids and fixtures."""

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.control.collisions import SolidArrays, find_fixture_contacts
from pushgrasp.control.solids import Solid


def test_contacts_agree_with_sampled_points_of_boxes_and_cylinders():
    rng, count = np.random.default_rng(0), 200
    fixture = np.array([(-0.01, -0.1, -0.05), (0.01, 0.1, 0.05)])
    frames = np.tile(np.eye(4), (count, 1, 1, 1))
    frames[:, 0, :3, :3] = Rotation.random(count, rng=rng).as_matrix()
    frames[:, 0, :3, 3] = rng.uniform(-0.13, 0.13, (count, 3))
    grid = np.moveaxis(np.indices((17, 17, 17)), 0, -1).reshape(-1, 3) / 8 - 1
    for axis, points in ((None, grid), (2, grid[np.hypot(grid[:, 0], grid[:, 1]) <= 1])):
        solid = Solid(0, (0.01, 0, 0), (0.07, 0.07, 0.12), axis=axis)
        world = (points * solid.size / 2 + solid.center) @ frames[:, 0, :3, :3].mT + frames[:, :, :3, 3]
        distances = np.linalg.norm(world - world.clip(*fixture), axis=-1).min(axis=1)
        is_hit = find_fixture_contacts(SolidArrays.from_solids([solid]), frames, fixture[None], margin=0) == 0
        assert 0.2 < is_hit.mean() < 0.8
        assert is_hit[distances == 0].all()
        assert distances[is_hit].max() < 0.01
