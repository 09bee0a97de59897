"""Azure Kinect's raw calibration JSON, whose intrinsics are fractions of the full sensor's size."""

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.fields import Document, Fields

_COLOR_ASPECT_RATIOS = (4 / 3, 16 / 9)
_REMEDY = (
    "export the mode's own intrinsics, such as pyk4a's get_camera_matrix and get_distortion_coefficients, "
    "as camera_matrix and distortion_coefficients"
)


def select_camera(document: Document, shape: tuple[int, int] | None) -> Document | None:
    """Return the color camera's record for an image of `shape`, or None if `document` is not a Kinect's."""
    cameras = Fields(document).peek("calibrationinformation.cameras")
    if not isinstance(cameras, dict):
        return None
    records = [Fields(record, recursive=True) for record in cameras.values() if isinstance(record, dict)]
    color = next((fields for fields in records if fields.get_text("purpose").endswith("PhotoVideo")), None)
    if color is None:
        raise InputError(f"the Azure Kinect calibration has no color camera: {_REMEDY}")
    if not (model := color.get_text("modeltype")).endswith("BrownConrady"):
        raise InputError(f"the Azure Kinect lens model {model!r} is not supported: {_REMEDY}")
    if shape is None or not np.isclose(shape[1] / shape[0], _COLOR_ASPECT_RATIOS, rtol=0.005).any():
        raise InputError(
            "an Azure Kinect calibration needs images of a color mode (4:3 or 16:9), with depth transformed "
            f"to the color camera; for any other size, {_REMEDY}"
        )
    parameters = color.read_array("modelparameters", sizes=(14, 15)).ravel()
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = parameters[:14]
    sensor_width, sensor_height = color.read_number("sensorwidth"), color.read_number("sensorheight")
    if min(sensor_width, sensor_height) <= 0:
        raise InputError(f"the sensor size must be positive, got {sensor_width:g}×{sensor_height:g}")
    # Every mode scales the sensor to its width, and crops the same number of rows at the top and bottom.
    rows, columns = shape
    scaled_rows = columns * sensor_height / sensor_width
    # The file's origin is the corner of the first pixel, and OpenCV's is its center.
    record = {
        "fx": fx * columns,
        "fy": fy * scaled_rows,
        "cx": cx * columns - 0.5,
        "cy": cy * scaled_rows - (scaled_rows - rows) / 2 - 0.5,
        "width": columns,
        "height": rows,
        "distortion": [k1, k2, p1, p2, k3, k4, k5, k6],
    }
    return {name: np.array(value, float) for name, value in record.items()}
