"""MATLAB's `cameraParameters` and `cameraIntrinsics`, as a struct in a .mat file or as JSON."""

from dataclasses import replace

import numpy as np

from pushgrasp.perception.formats.fields import Fields
from pushgrasp.perception.formats.opencv import build_lens
from pushgrasp.perception.lens import Lens


def read_lens(fields: Fields) -> Lens | None:
    if not (fields.has("radialdistortion") and fields.has("k", "intrinsicmatrix", "focallength")):
        return None
    if fields.has("k", "intrinsicmatrix"):
        numbers = fields.read_array("k", "intrinsicmatrix", sizes=(9,))
    else:
        numbers = np.append(
            *(fields.read_array(name, sizes=(2,)) for name in ("focallength", "principalpoint"))
        )
    lens = build_lens(Fields({}), numbers)
    # MATLAB's pixel coordinates are 1-based.
    matrix = lens.matrix - [[0, 0, 1], [0, 0, 1], [0, 0, 0]]

    radial = fields.read_array("radialdistortion", sizes=(2, 3, 6)).ravel()
    distortion = np.zeros(8 if radial.size == 6 else 5)
    distortion[[0, 1, 4, 5, 6, 7][: radial.size]] = radial
    if fields.has("tangentialdistortion"):
        distortion[2:4] = fields.read_array("tangentialdistortion", sizes=(2,)).ravel()
    size = fields.read_array("imagesize", sizes=(0, 2)).ravel() if fields.has("imagesize") else np.empty(0)
    shape = (round(size[0]), round(size[1])) if len(size) else None
    return replace(lens, matrix=matrix, distortion=distortion if distortion.any() else None, shape=shape)
