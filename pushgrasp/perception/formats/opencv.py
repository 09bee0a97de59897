"""OpenCV: the results of `calibrateCamera`, `solvePnP` and `calibrateHandEye`, under their usual names."""

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.perception.formats.directions import Transform, compose_matrix, parse_name_direction
from pushgrasp.perception.formats.distortion import read_distortion
from pushgrasp.perception.formats.fields import Fields, normalize_key
from pushgrasp.perception.lens import Lens, build_camera_matrix

MATRIX_NAMES = ("cameramatrix", "mtx", "k", "intrinsicmatrix", "intrinsics", "intrinsic", "camk", "matrix")


def read_lens(fields: Fields) -> Lens | None:
    names = [name for name in MATRIX_NAMES if np.size(fields.peek(name)) > 1]
    return build_lens(fields, fields.read_array(*names, sizes=(9, 4))) if names else None


def build_lens(fields: Fields, numbers: np.ndarray) -> Lens:
    """Return the lens of `numbers` (a camera matrix, or fx, fy, cx, cy), with the distortion in `fields`."""
    matrix = build_camera_matrix(*numbers.ravel()) if numbers.size == 4 else numbers.reshape(3, 3)
    # The positions of the zeros identify a column-major matrix.
    if matrix[2, :2].any() and not matrix[:2, 2].any():
        matrix = matrix.T.copy()
    distortion, model = read_distortion(fields)
    return Lens(matrix, distortion, fields.read_image_shape(), model)


def read_transform(fields: Fields) -> Transform | None:
    if fields.has("rvec") and fields.has("tvec"):
        rotation = Rotation.from_rotvec(fields.read_array("rvec", sizes=(3,)).ravel()).as_matrix()
        return Transform(
            compose_matrix(rotation, fields.read_array("tvec", sizes=(3,))), default_direction="inverse"
        )
    # A pair such as R_cam2gripper and t_cam2gripper. A bare R and t are ambiguous in direction.
    for key_path, value in fields.iterate_unread():
        name = normalize_key(key_path[-1])
        if (
            len(key_path) == 1
            and name[:1] == "r"
            and np.shape(value) == (3, 3)
            and fields.has(f"t{name[1:]}")
        ):
            matrix = compose_matrix(fields.read_array(name), fields.read_array(f"t{name[1:]}", sizes=(3,)))
            return Transform(matrix, parse_name_direction(key_path[-1][1:]), default_direction="unknown")
    return None
