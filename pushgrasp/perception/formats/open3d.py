"""Open3D's `PinholeCameraParameters`. `opencv` reads its intrinsics, a column-major camera matrix."""

from pushgrasp.perception.formats.directions import Transform
from pushgrasp.perception.formats.fields import Fields


def read_transform(fields: Fields) -> Transform | None:
    """Return the field `extrinsic`, a column-major camera-from-world transform."""
    if fields.get_text("classname") != "PinholeCameraParameters":
        return None
    return Transform(fields.read_array("extrinsic", sizes=(16,)).reshape(4, 4).T, ("camera", "world"))
