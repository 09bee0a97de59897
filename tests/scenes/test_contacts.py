import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scene_builders import create_block
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.contacts import compute_hull_distance, find_touching_bodies
from pushgrasp.scenes.shapes import compute_box_corners


@given(st.integers(0, 10**6))
def test_the_hull_distance_of_two_boxes_matches_the_closed_form(seed):
    rng = np.random.default_rng(seed)
    extents, offset, rotation = (
        rng.uniform(0.01, 0.2, (2, 3)),
        rng.normal(0, 0.06, 3),
        Rotation.random(rng=rng),
    )
    first, second = (
        rotation.apply(compute_box_corners(extents[0])),
        rotation.apply(compute_box_corners(extents[1]) + offset),
    )
    expected = np.linalg.norm((np.abs(offset) - extents.mean(axis=0)).clip(0))
    assert compute_hull_distance(first + 0.5, second + 0.5) == pytest.approx(expected, abs=1e-5)


def test_bodies_touch_only_within_the_contact_distance():
    bodies = [create_block("cube", x) for x in (0.4, 0.4505, 0.504)]
    assert find_touching_bodies(bodies).tolist() == [True, True, False]


def test_a_body_inside_a_concavity_does_not_touch_the_convex_hull():
    bodies = [create_block("arch", 0.5), create_block("cube", 0.485, scale=(0.2, 0.2, 0.2))]
    assert find_touching_bodies(bodies).tolist() == [False, False]
