"""Selecting the one pose in a calibration file, with its direction and the names of its frames."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.perception.formats import autolab, bop, easy_handeye, open3d, opencv, plain, ros
from pushgrasp.perception.formats.directions import (
    Direction,
    FrameNames,
    Role,
    Transform,
    find_frame_names,
    has_direction_hint,
    parse_name_direction,
    parse_text_direction,
)
from pushgrasp.perception.formats.fields import Document, Fields, KeyPath, normalize_key

_TRANSFORM_READERS = tuple(
    module.read_transform for module in (easy_handeye, ros, open3d, bop, autolab, opencv, plain)
)
_ANONYMOUS_NAME = re.compile(r"(arr)?\d*|cam(era)?")
_POSE_NAME = re.compile(r"(cam|camera|tool|tcp)?pose")


@dataclass(frozen=True, eq=False)
class PoseRecord:
    """A pose whose direction is known."""

    matrix: np.ndarray
    """The transform from `child` to `parent`, shape (4, 4)."""
    parent: Role
    child: Role
    frame_names: FrameNames
    annotations: str
    """The keys, titles and comments around the pose."""


class _Candidate(NamedTuple):
    key_path: KeyPath
    notes: str
    transform: Transform


def select_pose(document: Document, child: Role, file_stem: str) -> PoseRecord:
    """Return the only pose in `document` that locates `child`, in the direction in which it is stored."""
    candidates = list(_find_candidates(document))
    if not candidates:
        raise InputError(
            "a pose is a 4×4 or 3×4 matrix, rvec and tvec, or a translation with a rotation "
            "given as 3×3 rows or as named x, y, z and w"
        )
    # If any pose states its direction, then unnamed matrices are something else.
    named = [
        candidate
        for candidate in candidates
        if candidate.transform.direction or any(map(parse_name_direction, candidate.key_path))
    ]
    records = {}
    for candidate in named or candidates:
        key_path, notes, transform = candidate
        direction = _infer_direction(candidate, child, file_stem)
        if child in direction and (child == "camera" or "world" in direction):
            annotations = "\n".join([file_stem, notes, *key_path])
            frame_names = transform.frame_names or find_frame_names(annotations)
            records[".".join(key_path)] = PoseRecord(transform.matrix, *direction, frame_names, annotations)
    if not records:
        raise InputError(f"the file relates the {' and the '.join(direction)}, and is not the {child}'s pose")
    first, *others = records.values()
    if not all(_are_equal(first, other) for other in others):
        raise InputError(f"the file has several poses ({', '.join(list(records)[:3])}): keep only one")
    return first


def _are_equal(first: PoseRecord, second: PoseRecord) -> bool:
    has_same_direction = (first.parent, first.child) == (second.parent, second.child)
    return has_same_direction and np.allclose(first.matrix, second.matrix, equal_nan=True)


def _find_candidates(value: Any, key_path: KeyPath = (), notes: str = "") -> Iterator[_Candidate]:
    """Yield each transform in `value`, with its key path and the text fields beside and above it."""
    if isinstance(value, np.ndarray) and (transform := plain.parse_matrix(value)):
        yield _Candidate(key_path, notes, transform)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str) or (
                np.size(item) == 1 and normalize_key(name).startswith("inv") and item
            ):
                notes += f"\n{name} {item}"
        fields = Fields(value)
        if transform := next(filter(None, (read(fields) for read in _TRANSFORM_READERS)), None):
            yield _Candidate(key_path, notes, transform)
        if not (transform and transform.direction):
            for name, item in value.items():
                yield from _find_candidates(item, (*key_path, name), notes)


def _infer_direction(candidate: _Candidate, child: Role, file_stem: str) -> Direction:
    key_path, notes, transform = candidate
    if transform.direction:
        return transform.direction
    remedy = (
        f"name it world_from_{child} if it takes the {child}'s coordinates to the world's, or "
        f"{child}_from_world for the inverse (in a text file, by a line `# world_from_{child}`)"
    )
    stated = set(filter(None, [*map(parse_name_direction, key_path), parse_text_direction(notes)]))
    if len(stated) > 1:
        raise InputError(f"the file's keys and titles disagree on the direction of the pose: {remedy}")
    if stated:
        return stated.pop()
    labels = [name for name in key_path if not _ANONYMOUS_NAME.fullmatch(normalize_key(name))]
    if transform.default_direction == "forward":
        labels = [name for name in labels if not _POSE_NAME.fullmatch(normalize_key(name))]
    if labels or has_direction_hint(notes):
        label = ".".join(labels) or " ".join(notes.replace("#", "").split())
        raise InputError(f"a pose called {label[:80]!r} may be meant either way: {remedy}")
    if transform.default_direction == "unknown" or (
        transform.default_direction == "inverse" and child == "tool"
    ):
        raise InputError(f"an unnamed rotation and translation may be meant either way: {remedy}")
    direction: Direction = ("world", child) if transform.default_direction == "forward" else (child, "world")
    if parse_text_direction(file_stem) not in (None, direction):
        raise InputError(
            f"an unnamed pose is {direction[1]} to {direction[0]}, but the file's name differs: {remedy}"
        )
    return direction
