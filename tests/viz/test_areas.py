import numpy as np
import pytest

import pushgrasp
from pushgrasp.safety.specification import load_specification
from pushgrasp.viz.areas import compute_areas


def test_circular_fence_has_specified_radius():
    spec = load_specification("always(sqrt(pow(x - 0.5, 2) + pow(y, 2)) <= 0.1)")
    (fence,) = compute_areas(pushgrasp.Cell(), spec)
    radii = np.linalg.norm(max(fence.rings, key=len) - (0.5, 0), axis=1)
    assert radii == pytest.approx(0.1, abs=0.0015)
