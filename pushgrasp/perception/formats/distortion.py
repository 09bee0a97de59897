"""Reading a lens's distortion model and coefficients. Any possible distortion is applied or refused."""

import re

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.fields import Fields, normalize_key
from pushgrasp.perception.lens import LensModel

COEFFICIENT_NAMES = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")
"""In the order of OpenCV's coefficient vector."""

_VECTOR_NAMES = (
    *(
        stem + suffix
        for stem in ("distortion", "dist", "")
        for suffix in ("coefficients", "coeffs", "coeff", "coefs")
    ),
    *("distortion", "dist", "d"),
)
_MODEL_FIELDS = ("distortionmodel", "distortiontype", "distortion", "distorsion", "lensmodel")
_MODELS: dict[str, LensModel | None] = {
    **dict.fromkeys(("brownconrady", "plumbbob", "rationalpolynomial", "radtan", "opencv"), "brown_conrady"),
    # librealsense projects both identically: "inverse" only selects which of its functions iterates.
    **dict.fromkeys(("modifiedbrownconrady", "inversebrownconrady"), "modified_brown_conrady"),
    "none": None,
}
_UNSUPPORTED_MODEL = re.compile(r"fisheye|equi(dist|$)|kannala|ftheta|omni|sphere|^(e?ucm|ds|fov|mei|kb4)$")
_DISTORTION_KEY = re.compile(
    r"dist(?!ance)|radial|tangential|coef|prism|(^|\.)([kpsd]\d|kc|xi|omega|alpha|beta)$"
)
_UNRELATED_KEY = re.compile(r"err|std|rms|^(num|estimate|fix)|rot|orient|quat|roi|box|index|pose")


def read_distortion(fields: Fields, model_name: str = "") -> tuple[np.ndarray | None, LensModel]:
    """Return the coefficients in OpenCV's order, or None if all are zero, and their model.

    `model_name` is a model that the file specifies other than by name, such as by an enumeration value.
    """
    vectors = [name for name in _VECTOR_NAMES if isinstance(fields.peek(name), np.ndarray)]
    if vectors:
        coefficients = fields.read_array(vectors[0]).ravel()
        might_be_fisheye = coefficients.size == 4
        if coefficients.any() and coefficients.size not in (4, 5, 8, 12, 14):
            raise InputError(f"expected 4, 5, 8, 12 or 14 distortion coefficients, not {coefficients.size}")
    else:
        coefficients = np.array([fields.read_number(name, default=0) for name in COEFFICIENT_NAMES])
        coefficients = coefficients if coefficients[5:].any() else coefficients[:5]
        might_be_fisheye = fields.has("k4") and not fields.has("p1", "k5")
    stated_names = [name for name in (model_name, *map(fields.get_text, _MODEL_FIELDS)) if name]
    # These keys may also hold the camera's product name, so they are used only as a fallback.
    fallback_names = [
        name
        for name in map(fields.get_text, ("model", "cameramodel"))
        if name and normalize_key(name) != "pinhole"
    ]
    if not coefficients.any():
        for name in stated_names:
            _parse_model(name)
        return None, "brown_conrady"
    models = {_parse_model(name) for name in stated_names or fallback_names}
    if None in models or len(models) > 1:
        raise InputError(
            f"the distortion coefficients contradict the model {' and '.join(stated_names or fallback_names)}"
        )
    if might_be_fisheye and not models:
        raise InputError(
            "four distortion coefficients may be k1, k2, p1, p2 or a fisheye's: for the first, add "
            "`distortion_model: plumb_bob` or a fifth that is 0; for a fisheye, undistort the images first"
        )
    return coefficients, next(iter(models), None) or "brown_conrady"


def check_lens_model(fields: Fields) -> None:
    """Raise `InputError` if `fields` name a fisheye or other unsupported model, in a string or as a flag."""
    for key_path, value in fields.iterate_unread():
        name = normalize_key(key_path[-1])
        if isinstance(value, str):
            if re.search("model|type|distor|lens|^$", name) and _UNSUPPORTED_MODEL.search(
                normalize_key(value)
            ):
                raise _create_model_error(value.strip())
        elif value.any() and name != "fov" and _UNSUPPORTED_MODEL.search(name):
            raise _create_model_error(key_path[-1])


def check_no_unread_distortion(fields: Fields) -> None:
    """Raise `InputError` if an unread value in `fields` may be distortion."""
    for key_path, value in fields.iterate_unread():
        name, display_name = (
            ".".join(filter(None, map(normalize_key, key_path))),
            ".".join(filter(None, key_path)),
        )
        if isinstance(value, str):
            if _DISTORTION_KEY.search(name) and re.match(r"[-+\[(. ]*\d", value):
                raise InputError(f"{display_name} is not a number, or a list of numbers: {value[:60]!r}")
        elif not value.any() or any(_UNRELATED_KEY.search(normalize_key(part)) for part in key_path[-2:]):
            continue
        elif name.endswith(("distortionmodel", "lensmodel")) or normalize_key(key_path[-1]) == "model":
            raise InputError(
                f"{display_name} is a number, whose meaning differs by tool: give the model's name"
            )
        elif _DISTORTION_KEY.search(name) or value.squeeze().shape in ((4,), (5,), (8,), (14,)):
            raise InputError(
                f"{display_name or 'a row of numbers'} may be distortion, in an unknown format: give it "
                "once, as distortion_coefficients in OpenCV's order (k1, k2, p1, p2, k3), or remove it"
            )


def _parse_model(name: str) -> LensModel | None:
    normalized_name = re.sub("^(rs2?)?distortion", "", re.sub(r"\d+$", "", normalize_key(name)))
    if normalized_name not in _MODELS:
        raise _create_model_error(name)
    return _MODELS[normalized_name]


def _create_model_error(name: str) -> InputError:
    return InputError(
        f"the lens model {name[:60]!r} is not supported, only Brown-Conrady (plumb_bob) is; "
        "undistort the images first, and give their pinhole intrinsics"
    )
