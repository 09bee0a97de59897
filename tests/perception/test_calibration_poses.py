"""Reading a camera's pose from the files of other tools."""

import numpy as np
import pytest
import yaml
from camera_files import (
    K_TEXT,
    K,
    create_pose,
    format_rows,
    to_easy_handeye_files,
    to_transform_stamped,
    write_file,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_intrinsics, read_pose


def to_bop_entry(pose):
    inverse = np.linalg.inv(pose)
    rotation, translation = inverse[:3, :3].ravel().tolist(), (1000 * inverse[:3, 3]).tolist()
    return {"cam_K": K.ravel().tolist(), "cam_R_w2c": rotation, "cam_t_w2c": translation}


@settings(max_examples=10)
@given(st.tuples(*[st.floats(-1.8, 1.8)] * 3), st.tuples(*[st.floats(-2, 2)] * 3))
def test_every_format_gives_the_same_pose(tmp_path_factory, rotvec, translation):
    pose, directory = create_pose(rotvec, translation), tmp_path_factory.getbasetemp()
    inverse, quaternion = np.linalg.inv(pose), Rotation.from_rotvec(rotvec).as_quat()
    for content in (
        "\n".join(", ".join(f"{value:.8e}" for value in row) for row in pose),
        str(pose[:3]),
        {"pose": pose.ravel().tolist()},
        {"camera_from_world": inverse.tolist()},
        {"camera_from_base": inverse.tolist()},
        f"# camera_from_world\n{format_rows(inverse)}",
        f"World to camera, 3 May\n{format_rows(inverse)}",
        f"Camera 2, left\n{format_rows(pose)}",
        f"Camera pose in the robot base frame:\n{format_rows(pose)}",
        {"matrix": 1, "direction": "world to camera", "pose": inverse.tolist()},
        {"rotation": pose[:3, :3].tolist(), "translation": translation},
        {"R_cam2base": pose[:3, :3].tolist(), "t_cam2base": translation},
        {"world_from_camera": {"rvec": rotvec, "tvec": translation}},
        {"P": np.column_stack([K, np.zeros(3)]).ravel().tolist(), "base_T_camera": pose.tolist()},
        {"class_name": "PinholeCameraParameters", "extrinsic": inverse.T.ravel().tolist()},
        {"0": to_bop_entry(pose)},
        *to_easy_handeye_files(pose, is_on_hand=False),
        yaml.dump({"transforms": [to_transform_stamped(pose, "base_link", "camera_color_optical_frame")]})
        + "---",
        to_transform_stamped(inverse, "camera", "world"),
        f"At time 0.0\n- Translation: {list(translation)}\n- Rotation: in Quaternion {quaternion.tolist()}",
        f"qw,qx,qy,qz,x,y,z\n{','.join(map(str, [*np.roll(quaternion, 1).tolist(), *translation]))}",
        {"rvec": (-np.array(rotvec)).tolist(), "tvec": inverse[:3, 3:].tolist()},
        {
            "position": dict(zip("xyz", translation, strict=True)),
            "orientation": dict(zip("xyzw", quaternion, strict=True)),
        },
    ):
        assert np.allclose(read_pose(write_file(directory, "pose.txt", content)), pose, atol=1e-6)
    for frames, matrix in (("phoxi\nworld", pose), ("world\nphoxi_camera", inverse)):
        content = f"{frames}\n{format_rows(matrix[:3, 3:].T)}\n{format_rows(matrix[:3, :3])}"
        assert np.allclose(read_pose(write_file(directory, "pose.tf", content)), pose)


def test_a_wrist_camera_requires_the_tool_pose(tmp_path):
    mount, tool = create_pose((0, 0, 1.5), (0.05, 0.02, 0.1)), create_pose()
    for content in (
        *to_easy_handeye_files(mount, is_on_hand=True),
        to_transform_stamped(mount, "tool0", "wrist_camera_optical_frame"),
        {"tool_from_camera": mount.tolist()},
        {"R_cam2gripper": mount[:3, :3].tolist(), "t_cam2gripper": mount[:3, 3:].tolist()},
    ):
        path = write_file(tmp_path, "pose.yaml", content)
        with pytest.raises(InputError, match=r"on the hand.*--tool-pose"):
            read_pose(path)
        for tool_content in (format_rows(tool), to_transform_stamped(tool, "base", "tool0")):
            assert np.allclose(read_pose(path, write_file(tmp_path, "tool.txt", tool_content)), tool @ mount)
    with pytest.raises(InputError, match="fixed camera"):
        read_pose(write_file(tmp_path, "pose.txt", format_rows(mount)), tool)


def test_tf2_echo_is_read_in_the_direction_that_it_names(tmp_path):
    echo = "[INFO] Waiting for transform camera ->  world: Invalid frame ID\nAt time 0.0\n"
    echo += "- Translation: [-0.5, 0.0, 0.8]\n- Rotation: in Quaternion (xyzw) [1.0, 0.0, 0.0, 0.0]"
    assert read_pose(write_file(tmp_path, "echo.txt", echo))[:3, 3] == pytest.approx((0.5, 0, 0.8))


def test_the_image_name_selects_the_bop_entry(tmp_path):
    path = write_file(
        tmp_path, "scene_camera.json", {"0": to_bop_entry(np.eye(4)), "12": to_bop_entry(create_pose())}
    )
    assert np.allclose(read_pose(path, image="000012"), create_pose())
    assert np.array_equal(read_intrinsics(path).matrix, K)
    with pytest.raises(InputError, match="several poses"):
        read_pose(path, image="color")


def test_a_bare_matrix_is_refused_if_the_file_name_states_the_inverse(tmp_path):
    with pytest.raises(InputError, match="file's name"):
        read_pose(write_file(tmp_path, "world_to_camera.txt", format_rows(create_pose())))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (str(create_pose() @ np.diag([1.1, 1.1, 1.1, 1])), "not a rigid motion.*scales"),
        (str(create_pose() @ np.diag([1, -1, 1, 1])), "not a rigid motion.*mirrors"),
        (str(create_pose() + 0.1), "not a rigid motion.*last row"),
        (str(create_pose(translation=(500, -100, 800))), "in meters"),
        (K_TEXT, "4×4"),
        *(
            ({name: create_pose().tolist()}, "either way.*world_from_camera")
            for name in (
                "extrinsic",
                "T",
                "transform",
                "T_cam_base",
                "base_to_camera",
                "world_from_camera_inv",
            )
        ),
        *(
            (f"{title}\n{format_rows(create_pose())}", "either way")
            for title in (
                "# extrinsics",
                "Camera pose from robot calibration",
                "Camera from robot 2",
                "# T_cw",
                "H:",
                "Robot base and camera",
                "# inverse of camera to world",
            )
        ),
        (f"# camera_from_world\nworld_from_camera:\n{format_rows(create_pose())}", "disagree"),
        ({"R": np.eye(3).tolist(), "t": [0, 0, 1]}, "either way"),
        ({"pose": {"rvec": [3, 0, 0], "tvec": [0, 0, 1]}}, "either way"),
        ({"pose": create_pose().tolist(), "inverse": True}, "either way"),
        ({"world_from_tool": create_pose().tolist()}, "not the camera's pose"),
        (to_transform_stamped(create_pose(), "link_6", "camera"), "not known which"),
        (to_transform_stamped(create_pose(), "base_link", "camera_link"), "optical frame"),
        ({"rotation": [0, 0, 0, 1], "translation": [0, 0, 1]}, "named x, y, z and w"),
    ],
)
def test_invalid_poses_are_refused_with_the_reason(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_pose(write_file(tmp_path, "pose.txt", content))


@given(st.text('0123456789.,;-e \n\t[]{}":#fxyK', max_size=60), st.sampled_from(["txt", "json", "yaml"]))
def test_random_text_raises_input_error(tmp_path_factory, text, suffix):
    with pytest.raises(InputError):
        read_pose(write_file(tmp_path_factory.getbasetemp(), f"noise.{suffix}", text))
