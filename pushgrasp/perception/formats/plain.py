"""Tool-independent formats: bare matrices, named numbers, and a translation with a rotation."""

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.directions import Transform, compose_matrix, read_quaternion_pose
from pushgrasp.perception.formats.fields import Fields, normalize_key
from pushgrasp.perception.formats.opencv import build_lens
from pushgrasp.perception.lens import Lens, build_camera_matrix


def read_named_lens(fields: Fields) -> Lens | None:
    if not fields.has("fx"):
        return None
    center = fields.read_number("cx", "xoffset"), fields.read_number("cy", "yoffset")
    matrix = build_camera_matrix(fields.read_number("fx"), fields.read_number("fy"), *center)
    matrix[0, 1] = fields.read_number("skew", default=0)
    return build_lens(fields, matrix)


def read_bare_lens(fields: Fields) -> Lens | None:
    """Return the lens of the file's only 3×3 matrix or only list of four numbers, under any name."""
    arrays = [(key_path, value) for key_path, value in fields.iterate_unread() if np.size(value) > 1]
    candidates = [key_path for key_path, value in arrays if np.size(value) == 9] or [
        key_path for key_path, value in arrays if np.squeeze(value).shape == (4,)
    ]
    return (
        build_lens(fields, fields.read_array(".".join(map(normalize_key, candidates[0]))))
        if len(candidates) == 1
        else None
    )


def read_depth_scale(fields: Fields) -> float | None:
    """Return the depth scale in meters per unit, if the file states it."""
    if fields.has("factordepth", "depthfactor", "depthmapfactor"):
        factor = fields.read_number("factordepth", "depthfactor", "depthmapfactor")
        return 1 / factor if factor else 0.0
    if not fields.has("depthscale", "depthunits", "depthunit"):
        return None
    if unit := fields.get_text("depthunits") or fields.get_text("depthunit"):
        if normalize_key(unit) not in ("m", "mm") and not fields.has("depthscale"):
            raise InputError(f"unknown depth unit {unit!r}: give depth_scale, in meters per unit")
        if not fields.has("depthscale"):
            return {"m": 1.0, "mm": 0.001}[normalize_key(unit)]
    # RealSense uses meters per unit, BOP millimeters per unit and Open3D units per meter. For an integer
    # depth image, these differ by orders of magnitude.
    scale = fields.read_number("depthscale", "depthunits", "depthunit")
    if 1 < scale < 100:
        raise InputError(f"a depth scale of {scale:g} may be meant either way: give it in meters per unit")
    return 1 / scale if scale >= 100 else scale / 1000 if scale > 0.01 else scale


def read_transform(fields: Fields) -> Transform | None:
    if fields.has("qw"):
        return Transform(read_quaternion_pose(fields, "t" if fields.has("tx") else "", "q"))
    position = next((name for name in ("translation", "position") if fields.has(name)), None)
    names = ("rotation", "rotationmatrix", "orientation", "quaternion")
    rotation = next((name for name in names if fields.has(name)), None)
    if position is None or rotation is None:
        return None
    if fields.has(f"{position}.x"):
        translation = np.array([fields.read_number(f"{position}.{axis}") for axis in "xyz"])
    else:
        translation = fields.read_array(position, sizes=(3,)).ravel()
    if fields.has(f"{rotation}.w"):
        components = Fields(
            {**dict(zip("xyz", map(np.array, translation), strict=True)), "q": fields.peek(rotation)}
        )
        return Transform(read_quaternion_pose(components, "", "q."))
    if np.shape(fields.peek(rotation)) != (3, 3):
        # Tools disagree on row or column order, and on the position of a quaternion's w.
        raise InputError(f"{rotation} must be given as 3×3 rows, or as named x, y, z and w")
    return Transform(compose_matrix(fields.read_array(rotation), translation))


def parse_matrix(numbers: np.ndarray) -> Transform | None:
    """Return a 4×4 or 3×4 matrix, read as row-major unless its zeros or its shape show otherwise."""
    numbers = numbers.squeeze()
    if numbers.shape in ((3, 4), (4, 3), (12,)):
        rows = numbers.T if numbers.shape == (4, 3) else numbers.reshape(3, 4)
        return Transform(np.vstack([rows, [0, 0, 0, 1]]))
    if numbers.shape not in ((4, 4), (16,)):
        return None
    pose = numbers.reshape(4, 4)
    return Transform(pose.T if pose[3, :3].any() and not pose[:3, 3].any() else pose)
