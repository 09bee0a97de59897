"""Reading an Azure Kinect's raw calibration."""

import pytest
from camera_files import write_file

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_intrinsics


def create_camera(purpose, parameters, width, height):
    model = "CALIBRATION_LensDistortionModelBrownConrady"
    return {
        "Intrinsics": {"ModelParameterCount": 14, "ModelParameters": parameters, "ModelType": model},
        "Purpose": f"CALIBRATION_CameraPurpose{purpose}",
        "SensorWidth": width,
        "SensorHeight": height,
    }


@pytest.fixture
def calibration_path(tmp_path):
    color_parameters = [0.5, 0.51, 0.48, 0.64, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0, 0, 0.002, 0.001]
    cameras = [
        create_camera("Depth", [0.5] * 14, 1024, 1024),
        create_camera("PhotoVideo", color_parameters, 4096, 3072),
    ]
    return write_file(tmp_path, "calibration.json", {"CalibrationInformation": {"Cameras": cameras}})


@pytest.mark.parametrize(
    ("shape", "expected_rows"),
    [
        ((720, 1280), [614.4, 0, 639.5, 0, 614.4, 369.1]),
        ((1536, 2048), [983.04, 0, 1023.5, 0, 983.04, 782.86]),
    ],
)
def test_the_color_camera_is_scaled_and_cropped_to_the_mode(calibration_path, shape, expected_rows):
    lens = read_intrinsics(calibration_path, shape=shape)
    assert lens.matrix[:2].ravel() == pytest.approx(expected_rows)
    assert lens.distortion == pytest.approx([0.1, 0.2, 0.001, 0.002, 0.3, 0.4, 0.5, 0.6])
    assert lens.shape == shape


@pytest.mark.parametrize("shape", [None, (576, 640), (1024, 1024)])
def test_any_other_image_size_is_refused_with_what_to_export(calibration_path, shape):
    with pytest.raises(InputError, match=r"Azure Kinect.*export"):
        read_intrinsics(calibration_path, shape=shape)
