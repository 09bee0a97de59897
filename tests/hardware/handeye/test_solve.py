import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import PushGraspError
from pushgrasp.hardware.handeye.solve import fit_depth

LENS_ROTATION = Rotation.from_euler("xy", (0.5, -0.5), degrees=True)
DEPTH_MODELS = {
    "scale": lambda points: 1.019 * points[:, 2],
    "disparity offset": lambda points: 1 / (1 / points[:, 2] - 0.019),
    "constant offset": lambda points: points[:, 2] - 0.01,
    "rotated depth lens": lambda points: LENS_ROTATION.apply(points)[:, 2],
}


def sample_points(rng, half_width, depth_range):
    return rng.uniform(
        (-half_width, -half_width, depth_range[0]), (half_width, half_width, depth_range[1]), (600, 3)
    )


@pytest.mark.parametrize("name", DEPTH_MODELS)
def test_depth_correction_extrapolates_from_board_to_table(name):
    rng, measure = np.random.default_rng(0), DEPTH_MODELS[name]
    corners, table = sample_points(rng, 0.2, (0.7, 0.9)), sample_points(rng, 0.25, (0.95, 1.0))
    depths = measure(corners) + rng.normal(0, 0.001, len(corners))
    depths[::10], depths[1::30] = np.nan, 1.0
    correction, _, _ = fit_depth(corners, depths)
    measured = measure(table)
    corrected = measured * correction.compute_factor(*(table[:, :2] / table[:, 2:]).T, measured)
    assert np.abs(measured - table[:, 2]).max() > 0.003
    assert np.abs(corrected - table[:, 2]).max() < 0.0015


@pytest.mark.parametrize(
    ("factor", "message"), [(np.nan, "only 0% of the board's corners"), (1.1, "mm off the board")]
)
def test_missing_or_implausible_depth_is_refused(factor, message):
    corners = sample_points(np.random.default_rng(0), 0.2, (0.7, 0.9))
    with pytest.raises(PushGraspError, match=message):
        fit_depth(corners, factor * corners[:, 2])
