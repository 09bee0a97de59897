"""An exact measure of interpenetration, which is independent of the physics engines."""

import numpy as np
from scipy.spatial import ConvexHull

from pushgrasp.scenes.contacts import compute_hull_distance, get_world_parts
from pushgrasp.scenes.shapes import compute_box_corners


def measure_max_overlap(scene):
    """Return the largest penetration depth between an object and another, a fixture or the table."""
    parts = [(index, part) for index, body in enumerate(scene.bodies) for part in get_world_parts(body)]
    max_depth = -min(part[:, 2].min() for _, part in parts)
    for fixture in scene.fixtures:
        center, size = np.add(fixture.max, fixture.min) / 2, np.subtract(fixture.max, fixture.min)
        parts.append((-1, compute_box_corners(size) + center))
    body_indices = np.array([index for index, _ in parts])
    lows, highs = (np.array([limit(part, axis=0) for _, part in parts]) for limit in (np.min, np.max))
    boxes_overlap = (lows[:, None] < highs).all(axis=2)
    for pair in np.argwhere(boxes_overlap & boxes_overlap.T & (body_indices[:, None] < body_indices)):
        first, second = (parts[index][1] for index in pair)
        if compute_hull_distance(first, second) < 1e-6:
            # The depth is the distance from the origin to the boundary of the Minkowski difference.
            difference = ConvexHull((first[:, None] - second).reshape(-1, 3), qhull_options="QJ")
            max_depth = max(max_depth, -difference.equations[:, 3].max())
    return max_depth
