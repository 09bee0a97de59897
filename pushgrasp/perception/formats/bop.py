"""An image's entry in BOP's scene_camera.json. Matrices are row-major, and lengths are millimeters."""

from dataclasses import replace

from pushgrasp.perception.formats.directions import Transform, compose_matrix
from pushgrasp.perception.formats.fields import Fields
from pushgrasp.perception.formats.opencv import build_lens
from pushgrasp.perception.lens import Lens


def read_lens(fields: Fields) -> Lens | None:
    if not (fields.has("camk") and fields.has("depthscale")):
        return None
    lens = build_lens(fields, fields.read_array("camk", sizes=(9,)))
    return replace(lens, depth_scale=fields.read_number("depthscale") / 1000)


def read_transform(fields: Fields) -> Transform | None:
    if not fields.has("camrw2c"):
        return None
    rotation, translation = fields.read_array("camrw2c", sizes=(9,)), fields.read_array("camtw2c", sizes=(3,))
    return Transform(compose_matrix(rotation, translation / 1000), ("camera", "world"))
