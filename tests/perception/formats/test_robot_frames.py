"""Frame names in pose files are converted to the controller's frames, or refused."""

import numpy as np
import pytest
from camera_files import create_pose, format_rows, to_easy_handeye_files, to_transform_stamped, write_file
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_pose

CAMERA = "camera_color_optical_frame"
POSE = create_pose()
MOUNT = create_pose((0, 0.2, 1.5), (0.05, 0.02, 0.1))
# The origins of the two fixed joints in UR's ROS description.
BASE_LINK_FROM_BASE = create_pose((0, 0, np.pi), (0, 0, 0))
FLANGE_FROM_TOOL0 = create_pose(Rotation.from_euler("xyz", (np.pi / 2, 0, np.pi / 2)).as_rotvec(), (0, 0, 0))
IN_BASE_LINK = BASE_LINK_FROM_BASE @ POSE


@pytest.mark.parametrize(
    "content",
    [
        *to_easy_handeye_files(IN_BASE_LINK, False, robot_base_frame="base_link", robot_effector_frame="tcp"),
        to_transform_stamped(IN_BASE_LINK, "/left_base_link", CAMERA),
        to_transform_stamped(np.linalg.inv(IN_BASE_LINK), CAMERA, "base_link"),
        {"base_link_T_camera": IN_BASE_LINK.tolist()},
        {"frame_id": "base_link", "world_from_camera": IN_BASE_LINK.tolist()},
        f"# Camera pose in base_link\n{format_rows(IN_BASE_LINK)}",
    ],
)
def test_base_link_is_converted_for_a_cell_only(tmp_path, content):
    path = write_file(tmp_path, "pose.txt", content)
    np.testing.assert_allclose(read_pose(path), IN_BASE_LINK, atol=1e-9)
    for world_frame in ("cell", "real robot"):
        np.testing.assert_allclose(read_pose(path, world_frame=world_frame), POSE, atol=1e-9)


@pytest.mark.parametrize(
    "content",
    [
        format_rows(POSE),
        {"world_from_camera": POSE.tolist()},
        f"# base_from_camera\n# converted, was base_link\n{format_rows(POSE)}",
        to_transform_stamped(POSE, "base", CAMERA),
        to_transform_stamped(POSE, "base_link_inertia", CAMERA),
    ],
)
def test_a_pose_in_the_controller_base_is_unchanged(tmp_path, content):
    actual = read_pose(write_file(tmp_path, "pose.txt", content), world_frame="real robot")
    np.testing.assert_allclose(actual, POSE, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (to_transform_stamped(POSE, "world", CAMERA), "'world'.*base or base_link"),
        (to_easy_handeye_files(POSE, False, robot_base_frame="panda_link0")[0], "'panda_link0'"),
        (to_transform_stamped(POSE, "base", "camera_depth_optical_frame"), "not the color sensor"),
        (f"# world_from_camera\n# see base_link\n{format_rows(POSE)}", "mentions base_link"),
    ],
)
def test_an_uncertain_frame_is_refused_for_a_real_robot(tmp_path, content, expected_message):
    path = write_file(tmp_path, "pose.txt", content)
    np.testing.assert_allclose(read_pose(path), POSE, atol=1e-9)
    with pytest.raises(InputError, match=expected_message):
        read_pose(path, world_frame="real robot")


@pytest.mark.parametrize(("frame_name", "mount"), [("tool0", MOUNT), ("flange", FLANGE_FROM_TOOL0 @ MOUNT)])
def test_the_ros_flange_frames_are_converted(tmp_path, frame_name, mount):
    tool_path = write_file(tmp_path, "tool.json", to_transform_stamped(IN_BASE_LINK, "base_link", "tool0"))
    for content in to_easy_handeye_files(mount, True, robot_effector_frame=frame_name):
        for tool_pose in (POSE, tool_path):
            actual = read_pose(write_file(tmp_path, "pose.yaml", content), tool_pose, world_frame="cell")
            np.testing.assert_allclose(actual, POSE @ MOUNT, atol=1e-9)


@pytest.mark.parametrize("frame_name", ["robotiq_tcp", "ee_link", "tool0_controller"])
def test_another_effector_frame_requires_the_pose_of_that_frame(tmp_path, frame_name):
    content = to_easy_handeye_files(MOUNT, True, robot_effector_frame=frame_name)[0]
    path = write_file(tmp_path, "pose.yaml", content)
    for flange_pose in (POSE, write_file(tmp_path, "tool.json", to_transform_stamped(POSE, "base", "tool0"))):
        with pytest.raises(InputError, match=f"'{frame_name}' is not the flange"):
            read_pose(path, flange_pose)
    tool_path = write_file(tmp_path, "tool.json", to_transform_stamped(POSE, "base", frame_name))
    np.testing.assert_allclose(read_pose(path, tool_path), POSE @ MOUNT, atol=1e-9)
