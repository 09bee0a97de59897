"""Image size checks and distortion correction."""

import cv2
import numpy as np
import pytest
from camera_files import REALSENSE, K, write_file

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_intrinsics
from pushgrasp.perception.lens import Lens


@pytest.mark.parametrize("stated_shape", [None, (480, 640)])
def test_intrinsics_for_another_image_size_are_refused(stated_shape):
    Lens(K, shape=stated_shape).check_image_shape((480, 640))
    with pytest.raises(InputError, match="image size"):
        Lens(K, shape=stated_shape).check_image_shape((480, 848))


def test_undistortion_moves_images_and_clicks_to_the_pinhole_pixel():
    lens, point = Lens(K, np.array([0.2, -0.1, 0, 0, 0])), np.array([0.4, 0.3, 1.0])
    u, v = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), K, lens.distortion)[0].ravel()
    marker = cv2.circle(np.zeros((480, 640), np.uint8), (round(u), round(v)), 3, 1, cv2.FILLED)
    pinhole = (K @ point)[:2]
    assert lens.undistort_pixel((u, v)) == pytest.approx(pinhole, abs=0.1)
    assert np.argwhere(lens.undistort(marker)).mean(axis=0)[::-1] == pytest.approx(pinhole, abs=0.7)


@pytest.mark.parametrize("coefficient_count", [5, 8, 12, 14])
def test_every_coefficient_matches_opencv(coefficient_count):
    coefficients = np.random.default_rng(coefficient_count).uniform(-0.05, 0.05, coefficient_count)
    point = np.array([0.4, -0.3, 1.0])
    pixel = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), K, coefficients)[0].ravel()
    assert Lens(K, coefficients).undistort_pixel(pixel) == pytest.approx((K @ point)[:2], abs=0.03)


@pytest.mark.parametrize("model", ["modified_brown_conrady", "inverse_brown_conrady", "brown_conrady"])
def test_realsense_models_match_librealsense(tmp_path, model):
    import pyrealsense2 as rs

    intrinsics, point = rs.intrinsics(), [0.4, -0.3, 1.0]
    fields = {**REALSENSE, "model": getattr(rs.distortion, model), "coeffs": [0.15, -0.1, 0.02, -0.03, 0.05]}
    for name, value in fields.items():
        setattr(intrinsics, name, value)
    pixel = rs.rs2_project_point_to_pixel(intrinsics, point)
    for content in (str(intrinsics), {**fields, "model": int(intrinsics.model)}):
        lens = read_intrinsics(write_file(tmp_path, "camera.txt", content))
        assert lens.undistort_pixel(pixel) == pytest.approx((K @ point)[:2], abs=0.03)
