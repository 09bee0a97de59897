"""The direction of a pose, from its key, its title or the names of its frames."""

import re
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats.fields import Fields

Role = Literal["world", "tool", "camera"]
Direction = tuple[Role, Role]
"""(parent, child): the matrix takes the child's coordinates to the parent's."""
FrameNames = dict[Role, str]
"""The name of the coordinate frame that has each role, such as `base_link`, if a file states it."""

RIGID_TOLERANCE = 0.02
"""Accepts a rotation matrix that was rounded to two decimals."""

_ROLE_PATTERNS: dict[Role, str] = {
    "camera": "camera|cam",
    "tool": "tool0?|tcp|gripper|hand|flange|wrist|ee|end ?effector",
    "world": "world|robot ?base|base ?link|base|robot|table",
}
_ANY_ROLE = "|".join(_ROLE_PATTERNS.values())
_PHRASE = re.compile(
    rf"(?:\b[rt] ?|\b)(?:({_ANY_ROLE}) ?(?:pose |frame )?(from|to|2|t|in) ?(?:the )?({_ANY_ROLE})"
    r"|(c2w|w2c))\b"
)
_FILLER_WORD = re.compile(r"\b(t|tf|pose|matrix|transform|transformation|frame)\b")
_DIRECTION_HINT = re.compile(
    r"extrinsic|\binv|hand ?eye|eye ?(in|on|to) ?hand|view ?matrix|pnp|\bt ?[cwb]{2}\b"
)
_CAMERA_BODY_FRAME = re.compile(r"(?<!rgb_)(?<!depth_)camera\d*_(link|base|(color|depth|rgb)_frame)$")
_FRAME_FIELD = re.compile(r"(?im)^[# ]*\w*(?:frame|parent|child)\w*[:= ] */?([\w/]+) *$")
_SPECIFIC_WORDS = {"base": "base", "baselink": "base_link", "tool0": "tool0", "tcp": "tcp"}
"""The words of a phrase that name one particular frame. Others, such as `gripper`, name only a role."""


@dataclass(frozen=True, eq=False)
class Transform:
    """A pose as a file stores it."""

    matrix: np.ndarray
    """In meters, shape (4, 4), not yet validated."""
    direction: Direction | None = None
    """The direction, if the format defines it."""
    default_direction: Literal["forward", "inverse", "unknown"] = "forward"
    """The direction if nothing states it: camera to world, world to camera, or ambiguous."""
    frame_names: FrameNames = field(default_factory=dict)


def compose_matrix(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform of a row-major `rotation` of 9 numbers and a `translation` of 3."""
    return np.vstack([np.column_stack([rotation.reshape(3, 3), translation.ravel()]), [0, 0, 0, 1]])


def read_quaternion_pose(fields: Fields, position_prefix: str, rotation_prefix: str) -> np.ndarray:
    """Return the (4, 4) transform whose fields are the prefixes followed by x, y, z and x, y, z, w."""
    quaternion = [fields.read_number(rotation_prefix + axis) for axis in "xyzw"]
    if abs((norm := np.linalg.norm(quaternion)) - 1) > RIGID_TOLERANCE:
        raise InputError(f"the pose is not a rigid motion: its quaternion's norm must be 1, got {norm:.3g}")
    translation = np.array([fields.read_number(position_prefix + axis) for axis in "xyz"])
    return compose_matrix(Rotation.from_quat(quaternion).as_matrix(), translation)


def create_frame_transform(matrix: np.ndarray, parent: str, child: str) -> Transform:
    """Return the transform from the frame `child` to `parent`. A camera's frame may have any name."""
    for name in (parent, child):
        check_optical_frame(name)
    parent_role, child_role = _classify_frame(parent), _classify_frame(child)
    is_marker = re.search("marker|tag|board|aruco|object", child.lower())
    if parent_role in ("world", "tool") and child_role is None and not is_marker:
        child_role = "camera"
    if parent_role is None or child_role is None or parent_role == child_role:
        raise InputError(
            f"the file gives the pose of {child or 'an unnamed frame'!r} in {parent!r}, and it is not known "
            "which of base, tool and camera those frames are: rename them"
        )
    frame_names = {parent_role: parent.lstrip("/"), child_role: child.lstrip("/")}
    return Transform(matrix, (parent_role, child_role), frame_names=frame_names)


def parse_name_direction(name: str) -> Direction | None:
    """Return the direction if all of `name` is a phrase such as `world_from_camera` or `cam2gripper`."""
    words = _normalize_words(name)
    return None if _FILLER_WORD.sub("", _PHRASE.sub("", words)).strip() else _parse_words(words)


def parse_text_direction(text: str) -> Direction | None:
    """Return the direction if `text` contains one such phrase, and no negation or inversion."""
    # In a sentence, "from" may only give the source of the numbers.
    lines = [
        line if parse_name_direction(line) else re.sub(r"(?i)\sfrom\s", " out of ", line)
        for line in text.splitlines()
    ]
    return _parse_words(_normalize_words(" and ".join(lines)))


def has_direction_hint(text: str) -> bool:
    """Return whether the title `text` appears to concern the direction, and so must not be ignored."""
    words = _normalize_words(text)
    role_count = sum(
        bool(re.search(rf"(\b|2|to|from)({pattern})(\b|2|to|from)", words))
        for pattern in _ROLE_PATTERNS.values()
    )
    is_symbol = re.search(r"(?m)^\W*([A-Za-z]+_\w+|[THM]|R[Tt])\W*$", text) and "pose" not in words
    return role_count > 1 or bool(is_symbol or _DIRECTION_HINT.search(words) or _PHRASE.search(words))


def find_frame_names(text: str) -> FrameNames:
    """Return the frames named in `text`, by a phrase (`base_link_T_camera`) or a field (`frame_id: base`)."""
    names = [
        _SPECIFIC_WORDS.get(word.replace(" ", ""), "")
        for line in text.splitlines()
        for match in _PHRASE.finditer(_normalize_words(line))
        for word in filter(None, match.group(1, 3))
    ]
    names += _FRAME_FIELD.findall(text)
    frame_names = {role: name for name in names if (role := _classify_frame(name))}
    check_optical_frame(frame_names.get("camera", ""))
    return frame_names


def check_optical_frame(frame_name: str) -> None:
    """Raise `InputError` if `frame_name` is a ROS camera's body frame, and not its optical one."""
    if _CAMERA_BODY_FRAME.search(frame_name.lower()):
        raise InputError(
            f"{frame_name!r} is the camera's body, with x forward: give the pose of its color optical frame, "
            "such as camera_color_optical_frame"
        )


def _normalize_words(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", " ", re.sub("-+>|→", " to ", text).lower()).strip()


def _classify_frame(frame_name: str) -> Role | None:
    words = _normalize_words(frame_name)
    if re.search("cam|optical", words):
        return "camera"
    if re.search(rf"\b({_ROLE_PATTERNS['tool']}|eef|effector|robotiq|rg2)\b", words):
        return "tool"
    return "world" if re.search(r"\b(world|base|map|table|link ?0)\b|^robot$", words) else None


def _parse_words(words: str) -> Direction | None:
    directions = {_parse_phrase(match) for match in _PHRASE.finditer(words)}
    return directions.pop() if len(directions) == 1 and not re.search(r"\b(inv|not\b)", words) else None


def _parse_phrase(match: re.Match[str]) -> Direction | None:
    first_word, connector, _, abbreviation = match.groups()
    if abbreviation:
        return ("world", "camera") if abbreviation == "c2w" else ("camera", "world")
    first, second = (
        next(role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, word))
        for word in match.group(1, 3)
    )
    if first == second or "pose from" in match[0]:
        return None
    if connector in ("from", "t"):
        return first, second
    # In ROS, "base to camera" is the camera's pose; in computer vision it is the inverse.
    is_ambiguous = first != "camera" and first_word != "world" and (first, second) != ("tool", "world")
    return None if connector != "in" and is_ambiguous else (second, first)
