"""The contents of an object file, independent of its format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.core.errors import InputError

if TYPE_CHECKING:
    from trimesh import Trimesh

MAX_FACES = 200_000
MAX_MESH_BYTES = 32 * 2**20
MAX_XML_BYTES = 2**20


@dataclass(eq=False)
class ObjectModel:
    """One rigid object, in meters and kilograms. None marks a value that the file does not specify."""

    meshes: list[Trimesh] = field(default_factory=list)
    """The visible surface, one mesh per material."""
    mass: float | None = None
    center_of_mass: np.ndarray | None = None
    friction: float | None = None
    unit_scale: float = 1.0
    """The factor that the caller's `unit` applied to the file's coordinates."""
    source_paths: set[Path] = field(default_factory=set)
    """Every file that was read or searched for. A change to any of them invalidates the model."""
    warnings: list[str] = field(default_factory=list)
    """What the file specifies but the model lacks, such as a missing texture."""


def check_file(path: Path, max_bytes: int, kind: str) -> None:
    """Raise `InputError` unless `path` is a regular file of at most `max_bytes`. `kind` names its type."""
    if not path.is_file():
        raise InputError(f"{path}: no such {kind} file")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: the {kind} file exceeds the limit of {max_bytes // 2**20} MB")


def check_face_count(path: Path, face_count: int) -> None:
    """Raise `InputError` if the object in `path` has more than `MAX_FACES` faces."""
    if face_count > MAX_FACES:
        raise InputError(f"{path}: {face_count:,} faces exceed the limit of {MAX_FACES:,}")
