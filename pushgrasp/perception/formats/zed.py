"""Stereolabs ZED's factory calibration, `SN<serial>.conf`, with one section per sensor and resolution."""

import configparser
import re

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.distortion import COEFFICIENT_NAMES
from pushgrasp.perception.formats.fields import Document, Fields

_LEFT_SECTION = re.compile(r"^[ \t]*\[(LEFT_CAM_\w+)\]", re.IGNORECASE | re.MULTILINE)


def parse_conf(text: str) -> Document:
    """Return the sections of a ZED calibration file, or an empty document for any other text."""
    if not _LEFT_SECTION.search(text):
        return {}
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string("\n".join(line.strip() for line in text.splitlines()))
    except configparser.Error as error:
        raise InputError(f"not a readable ZED calibration file: {' '.join(str(error).split())}") from error
    return {name.upper(): dict(parser[name]) for name in parser.sections()}


def select_camera(document: Document, shape: tuple[int, int] | None) -> Document | None:
    """Return the left sensor's record for an image of `shape`, or None if `document` is not a ZED's.

    The ZED registers depth to its left image. The sections state no size, so the principal point decides.
    """
    sections = {
        name: Fields(record)
        for name, record in document.items()
        if name.startswith("LEFT_CAM_") and isinstance(record, dict)
    }
    if not sections:
        return None
    if shape is None and len(sections) > 1:
        raise InputError(
            f"the ZED calibration has several resolutions ({', '.join(sections)}): keep only one"
        )
    center = np.divide((shape or (0, 0))[::-1], 2)
    offsets = {
        name: np.linalg.norm((fields.read_number("cx"), fields.read_number("cy")) - center)
        for name, fields in sections.items()
    }
    name = min(offsets, key=offsets.__getitem__)
    models = [sections[name], Fields(document.get("LEFT_DISTO", {}))]
    if any(fields.read_number(term, default=0) for fields in models for term in COEFFICIENT_NAMES):
        raise InputError(
            f"[{name}] of this ZED calibration describes the raw, distorted image, but the ZED's depth is "
            "rectified and has other intrinsics: give fx, fy, cx and cy of the SDK's "
            "calibration_parameters.left_cam, or the camera_info of the rectified image"
        )
    return document[name]
