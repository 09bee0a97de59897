"""easy_handeye's .yaml and easy_handeye2's .calib: the camera's pose in the base or effector frame."""

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.directions import (
    FrameNames,
    Transform,
    check_optical_frame,
    read_quaternion_pose,
)
from pushgrasp.perception.formats.fields import Fields

_IS_ON_HAND = {"eye_in_hand": True, "eye_on_base": False}


def read_transform(fields: Fields) -> Transform | None:
    # Early releases wrote the parameters at the top.
    prefix = "parameters." if fields.has("parameters") else ""
    if fields.has(f"{prefix}eyeonhand"):
        is_on_hand = bool(fields.read_number(f"{prefix}eyeonhand"))
    elif calibration_type := fields.get_text(f"{prefix}calibrationtype"):
        if calibration_type.lower() not in _IS_ON_HAND:
            raise InputError(f"calibration_type must be {' or '.join(_IS_ON_HAND)}, got {calibration_type!r}")
        is_on_hand = _IS_ON_HAND[calibration_type.lower()]
    elif prefix and fields.has("transformation.qw", "transform.rotation"):
        raise InputError("the file lacks eye_on_hand or calibration_type, which give the camera's mounting")
    else:
        return None
    frame_names: FrameNames = {
        "world": fields.get_text(f"{prefix}robotbaseframe").lstrip("/"),
        "tool": fields.get_text(f"{prefix}roboteffectorframe").lstrip("/"),
        "camera": fields.get_text(f"{prefix}trackingbaseframe").lstrip("/"),
    }
    check_optical_frame(frame_names["camera"])
    if fields.has("transformation.qw"):
        matrix = read_quaternion_pose(fields, "transformation.", "transformation.q")
    elif fields.has("transform.rotation"):
        matrix = read_quaternion_pose(fields, "transform.translation.", "transform.rotation.")
    else:
        return None
    return Transform(matrix, ("tool" if is_on_hand else "world", "camera"), frame_names=frame_names)
