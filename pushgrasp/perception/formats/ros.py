"""ROS 1 and 2: `CameraInfo` as saved or echoed, stamped transforms and poses, and the output of `tf_echo`."""

import re
from dataclasses import replace

import numpy as np

from pushgrasp.perception.formats.directions import Transform, create_frame_transform, read_quaternion_pose
from pushgrasp.perception.formats.fields import Document, Fields
from pushgrasp.perception.formats.opencv import build_lens
from pushgrasp.perception.lens import Lens

_TF_ECHO = re.compile(
    r"- Translation: \[([^\[\]]*)\]\s*- Rotation: in Quaternion (?:\(xyzw\) )?\[([^\[\]]*)\]"
)


def parse_tf_echo(text: str) -> Document:
    """Return each pose that `tf_echo WORLD CAMERA` printed, or an empty document for any other text."""
    poses: Document = {
        str(index): {
            "translation": dict(zip("xyz", translation.split(","), strict=True)),
            "rotation": dict(zip("xyzw", quaternion.split(","), strict=True)),
        }
        for index, (translation, quaternion) in enumerate(_TF_ECHO.findall(text))
    }
    if frames := re.search(r"Waiting for transform (\S+) -> +(\S+):", text):
        frame_fields = {"header": {"frame_id": frames[1]}, "child_frame_id": frames[2]}
        poses = {index: {**frame_fields, "transform": pose} for index, pose in poses.items()}
    return poses and {**poses, "#": "\n".join(re.findall("#(.*)", text))}


def read_lens(fields: Fields) -> Lens | None:
    """Return the lens of the raw, unrectified image: K and D, with the message's ROI and binning."""
    if not (fields.has("k", "cameramatrix") and fields.has("roi.width", "binningx")):
        return None
    lens = build_lens(fields, fields.read_array("k", "cameramatrix", sizes=(9,)))
    roi_offset, roi_size, binning = (
        np.array([fields.read_number(name, default=0) for name in names])
        for names in (("roi.xoffset", "roi.yoffset"), ("roi.width", "roi.height"), ("binningx", "binningy"))
    )
    binning = binning.clip(1)
    matrix = lens.matrix.copy()
    matrix[:2, 2] -= roi_offset
    matrix[:2] /= binning[:, None]
    size = roi_size if roi_size.all() else lens.shape and lens.shape[::-1]
    shape = None if size is None else (int(size[1] // binning[1]), int(size[0] // binning[0]))
    return replace(lens, matrix=matrix, shape=shape)


def read_transform(fields: Fields) -> Transform | None:
    """Return a `TransformStamped` or `PoseStamped`, whose header names the parent frame."""
    if not (parent := fields.get_text("header.frameid")):
        return None
    if fields.has("transform.rotation"):
        matrix = read_quaternion_pose(fields, "transform.translation.", "transform.rotation.")
    elif fields.has("pose.orientation"):
        matrix = read_quaternion_pose(fields, "pose.position.", "pose.orientation.")
    else:
        return None
    return create_frame_transform(matrix, parent, fields.get_text("childframeid"))
