"""The .tf files of autolab_core and Dex-Net: two frame names, a translation and a rotation matrix."""

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.directions import Transform, compose_matrix, create_frame_transform
from pushgrasp.perception.formats.fields import Document, Fields


def parse_tf(text: str) -> Document:
    """Return the fields of a .tf file."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if len(lines) != 6:
        raise InputError(
            "a .tf file must have six lines (source frame, target frame, translation and three rows of a "
            f"rotation), got {len(lines)}"
        )
    translation, *rotation = (line.split() for line in lines[2:])
    return {"from_frame": lines[0], "to_frame": lines[1], "translation": translation, "rotation": rotation}


def read_transform(fields: Fields) -> Transform | None:
    if not (fields.get_text("fromframe") and fields.get_text("toframe") and fields.has("rotation")):
        return None
    matrix = compose_matrix(
        fields.read_array("rotation", sizes=(9,)), fields.read_array("translation", sizes=(3,))
    )
    return create_frame_transform(matrix, fields.get_text("toframe"), fields.get_text("fromframe"))
