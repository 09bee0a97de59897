"""Converting poses from the frames of UR's ROS description to the controller's base and flange."""

import re
from typing import Literal

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.pose_records import PoseRecord

WorldFrame = Literal["file", "cell", "real robot"]
"""The frame in which a pose is returned.

- file: the one that the file uses.
- cell: the controller's `base`. `base_link` is converted, and any other frame is assumed to be `base`.
- real robot: as `cell`, but a named frame that is not known to be fixed to `base` is refused.
"""

_BASE_FROM_BASE_LINK = np.diag([-1.0, -1, 1, 1])
_TOOL0_FROM_ROS_FLANGE = np.array([[0.0, 1, 0, 0], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
"""ROS's `tool0` is the controller's flange, with z pointing out of it. ROS's `flange` has x pointing out."""


def compute_world_correction(record: PoseRecord, world_frame: WorldFrame) -> np.ndarray:
    """Return the transform from the world frame of `record` to `world_frame`, shape (4, 4)."""
    name = record.frame_names.get("world", "")
    if world_frame == "file" or _is_frame(name, "base|base_link_inertia"):
        return np.eye(4)
    if _is_frame(name, "base_link"):
        return _BASE_FROM_BASE_LINK
    if not name and re.search("base_link", record.annotations, re.IGNORECASE):
        raise InputError(
            "the file mentions base_link, which is rotated 180° from the controller's base: name the pose "
            f"base_link_from_{record.child} or base_from_{record.child}, to state which one it is in"
        )
    if name and world_frame == "real robot":
        raise InputError(
            f"the pose is in the frame {name!r}, whose relation to the controller's base is unknown (by "
            "default, ROS's world is rotated 180° from it): give the pose in base or base_link"
        )
    return np.eye(4)


def compute_flange_from_tool(frame_name: str) -> np.ndarray:
    """Return the pose of the tool frame `frame_name` in the controller's flange frame, shape (4, 4)."""
    if frame_name in ("", "tool") or _is_frame(frame_name, "tool0"):
        return np.eye(4)
    if _is_frame(frame_name, "flange"):
        return _TOOL0_FROM_ROS_FLANGE
    raise InputError(
        f"the effector frame {frame_name!r} is not the flange, and its offset from the flange is unknown: "
        "give the pose for tool0"
    )


def check_color_frame(frame_name: str) -> None:
    """Raise `InputError` if `frame_name` belongs to a depth or infrared sensor, not to the color sensor."""
    if re.search(r"(depth|infra\d?)_optical", frame_name, re.IGNORECASE):
        raise InputError(
            f"{frame_name!r} is not the color sensor, to which the images are aligned: give the pose of "
            "its optical frame, such as camera_color_optical_frame"
        )


def _is_frame(frame_name: str, pattern: str) -> bool:
    """Return whether `frame_name` matches `pattern`, after any tf prefix such as `left_` or `ur5e/`."""
    return re.fullmatch(rf"(.*[_/])?({pattern})", frame_name, re.IGNORECASE) is not None
