import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.packing import compute_contact_distance, compute_stable_orientations
from pushgrasp.scenes.shapes import Shape, compute_box_corners


@given(st.floats(0.01, 1), st.floats(0.01, 1), st.floats(-2, 2))
def test_the_contact_distance_of_two_squares(first_half_side, second_half_side, lateral_offset):
    square, half_side_sum = (
        np.array([(-1.0, -1), (1, -1), (1, 1), (-1, 1)]),
        first_half_side + second_half_side,
    )
    assume(abs(abs(lateral_offset) - half_side_sum) > 1e-6)
    moving, fixed = first_half_side * square + (0, lateral_offset), second_half_side * square
    expected = half_side_sum if abs(lateral_offset) < half_side_sum else -np.inf
    assert compute_contact_distance([moving], [fixed], np.array([1.0, 0])) == pytest.approx(expected)


@pytest.mark.parametrize(("thickness", "expected_height"), [(0.002, 0.002), (0.005, 0.04)])
def test_a_plate_stands_on_its_edge_only_if_it_is_thick_enough(thickness, expected_height):
    rotation = Rotation.from_euler("z", 13, degrees=True)
    plate = Shape("plate", (rotation.apply(compute_box_corners((0.2, thickness, 0.04))),))
    assert np.ptp(compute_stable_orientations(plate)[-1].apply(plate.vertices)[:, 2]) == pytest.approx(
        expected_height
    )
