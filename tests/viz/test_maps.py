import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import pushgrasp
from pushgrasp.agents.sampling.rotations import compute_workspace_indices, crop_to_world


@given(st.floats(0.2, 0.8), st.floats(-0.2, 0.2), st.sampled_from([0.002, 0.004, 0.007]))
def test_workspace_pixels_map_to_nearest_crop_pixels(x, y, resolution):
    workspace, center = pushgrasp.Workspace((0.2, 0.8), (-0.2, 0.2), 0.01), np.array([x, y])
    flat_indices = compute_workspace_indices(center, resolution, 16, workspace)
    rotation, *pixels = np.nonzero(flat_indices >= 0)
    index = np.unravel_index(flat_indices[flat_indices >= 0], (16, 16, 16))
    assert np.array_equal(index[0], rotation)
    assert set(rotation) == set(range(16))
    errors = crop_to_world(center, resolution, 16, index) - workspace.to_world(np.column_stack(pixels))
    assert np.linalg.norm(errors, axis=1).max() < 0.72 * resolution
