"""Helpers shared by the tests of calibration files."""

import json

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

K = np.array([[615.5, 0, 321.25], [0, 616.5, 238.75], [0, 0, 1]])
K_TEXT = "615.5 0 321.25\n0 616.5 238.75\n0 0 1\n"
REALSENSE = {"width": 640, "height": 480, "ppx": 321.25, "ppy": 238.75, "fx": 615.5, "fy": 616.5}


def write_file(directory, name, content):
    """Write `content`, as JSON unless it is a string, and return the file's path."""
    path = directory / name
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def create_pose(rotvec=(2.5, 0.4, -0.3), translation=(0.5, -0.1, 0.8)):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(rotvec).as_matrix(), translation
    return pose


def format_rows(matrix):
    return "\n".join(" ".join(map(str, row)) for row in matrix.tolist())


def to_ros_transform(pose):
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat().tolist()
    return {
        "translation": dict(zip("xyz", pose[:3, 3].tolist(), strict=True)),
        "rotation": dict(zip("xyzw", quaternion, strict=True)),
    }


def to_transform_stamped(pose, parent, child):
    return {"header": {"frame_id": parent}, "child_frame_id": child, "transform": to_ros_transform(pose)}


def to_easy_handeye_files(pose, is_on_hand, **parameters):
    """Return the text of the files that easy_handeye and easy_handeye2 would save."""
    translation, rotation = to_ros_transform(pose).values()
    flat = translation | {f"q{axis}": value for axis, value in rotation.items()}
    version_1 = {"eye_on_hand": is_on_hand, **parameters}
    version_2 = {"calibration_type": "eye_in_hand" if is_on_hand else "eye_on_base", **parameters}
    return [
        yaml.dump({"parameters": version_1, "transformation": flat}),
        yaml.dump({"parameters": version_2, "transform": to_ros_transform(pose)}),
    ]
