"""RealSense: `rs2_intrinsics` as JSON or as printed, the Viewer's CSV, and `pushgrasp capture`."""

import re

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.distortion import read_distortion
from pushgrasp.perception.formats.fields import Document, Fields
from pushgrasp.perception.lens import Lens, build_camera_matrix

MODEL_NAMES = (
    "none",
    "modified_brown_conrady",
    "inverse_brown_conrady",
    "ftheta",
    "brown_conrady",
    "kannala_brandt4",
)
"""The values of the enumeration `rs2_distortion`, in order."""
_PRINTED_INTRINSICS = re.compile(
    r"\[ *(\d+)x(\d+)\s+p\[(\S+) +(\S+)\]\s+f\[(\S+) +(\S+)\]([\w\s-]{1,40})\[([^\[\]]*)\]"
)


def parse_printed_intrinsics(text: str) -> Document:
    """Return each output of `print(intrinsics)` in `text`, keyed by the label before it."""
    streams: Document = {}
    start = 0
    for match in _PRINTED_INTRINSICS.finditer(text):
        values = dict(
            zip(("width", "height", "ppx", "ppy", "fx", "fy", "model"), match.groups(), strict=False)
        )
        label = text[start : match.start()].strip(" ]:\n").rpartition("\n")[2]
        streams[f"{len(streams)} {label}"], start = {**values, "coeffs": match[8].split()}, match.end()
    return streams


def read_lens(fields: Fields) -> Lens | None:
    if not (fields.has("fx") and fields.has("ppx", "coeffs")):
        return None
    center = fields.read_number("ppx", "cx"), fields.read_number("ppy", "cy")
    matrix = build_camera_matrix(fields.read_number("fx"), fields.read_number("fy"), *center)
    model_name = ""
    for name in ("model", "distortionmodel"):
        if isinstance(fields.peek(name), np.ndarray):
            if (number := fields.read_number(name)) not in range(len(MODEL_NAMES)):
                raise InputError(f"RealSense's lens model number {number:g} is not supported")
            model_name = MODEL_NAMES[int(number)]
    distortion, lens_model = read_distortion(fields, model_name)
    return Lens(matrix, distortion, fields.read_image_shape(), lens_model)
