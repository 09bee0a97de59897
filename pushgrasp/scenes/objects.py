"""Loading a user's objects from URDF, MJCF and mesh files, at their true size and mass."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.scenes.loaders.discovery import MAX_DIRECTORY_OBJECTS, OBJECT_FORMATS, find_objects
from pushgrasp.scenes.loaders.file_cache import FileCache
from pushgrasp.scenes.loaders.mesh import MESH_SUFFIXES, read_mesh_file
from pushgrasp.scenes.loaders.mjcf import MJCF_SUFFIXES, read_mjcf
from pushgrasp.scenes.loaders.model import ObjectModel
from pushgrasp.scenes.loaders.reporting import report_once
from pushgrasp.scenes.loaders.urdf import read_urdf
from pushgrasp.scenes.meshes import build_shape
from pushgrasp.scenes.scene import DENSITY, Body
from pushgrasp.scenes.units import METERS_PER_UNIT, ObjectUnit

MIN_LENGTH, MAX_LENGTH = 0.005, 0.5
"""The limits of an object's longest side, in meters."""
MIN_MASS, MAX_MASS = 1e-4, 20.0
"""The limits of an object's mass, in kilograms."""
MAX_ESTIMATED_MASS = 1.0
"""An object with no specified mass has the density of wood, but large objects are seldom solid."""

_cache = FileCache[tuple[Body, list[str]]](MAX_DIRECTORY_OBJECTS)


def load_objects(folder: str | Path, unit: ObjectUnit = "m") -> tuple[Body, ...]:
    """Return the objects in a directory tree, at the origin, sorted by name.

    Each URDF or MJCF file is an object, and so is each mesh file that belongs to none. An object takes its
    file's name, or its directory's if the file has a generic name such as `model.urdf`. The objects, and
    every file that was left out with the reason, are logged once.

    Args:
        folder: The directory to search.
        unit: The length unit of the mesh files that belong to no URDF or MJCF file.

    Raises:
        InputError: If no object can be loaded.
    """
    if unit not in METERS_PER_UNIT:
        raise create_choice_error("object unit", unit, METERS_PER_UNIT)
    directory = Path(folder)
    objects, skipped = find_objects(directory)
    bodies, warning_lines = [], []
    for files in objects:
        for index, path in enumerate(files.candidates):
            try:
                body, warnings = _load_cached(path.absolute(), unit)
            except (InputError, OSError) as error:
                skipped[path] = str(error).removeprefix(f"{path.absolute()}: ")
                continue
            bodies.append(replace(body, name=files.name))
            relative_path = path.relative_to(directory)
            warning_lines += [f"  warning: {relative_path}: {warning}" for warning in warnings]
            skipped |= dict.fromkeys(files.candidates[index + 1 :], f"another version of {relative_path}")
            break
        skipped |= dict.fromkeys(files.collision_copies, f"collision geometry of {files.name}")

    skipped_lines = _format_skipped(skipped, directory)
    if not bodies:
        summary = "no object could be loaded" if skipped else f"the directory holds no {OBJECT_FORMATS} file"
        raise InputError("\n".join([f"{directory}: {summary}", *skipped_lines]))
    names = ", ".join(body.name for body in bodies)
    summary = f"Loaded {len(bodies)} object{'s' * (len(bodies) != 1)} from {directory.absolute()}: {names}"
    report_once("\n".join([summary, *skipped_lines, *warning_lines]))
    return tuple(bodies)


def load_object(path: Path, unit: ObjectUnit = "m") -> Body:
    """Return the object in one URDF, MJCF or mesh file. `unit` is the length unit of a mesh file."""
    body, warnings = _load_cached(path.absolute(), unit)
    for warning in warnings:
        report_once(f"warning: {path}: {warning}")
    return body


def _format_skipped(skipped: dict[Path, str], directory: Path) -> list[str]:
    """Return one line for each distinct reason in `skipped`, with the files that it applies to."""
    names_by_reason = defaultdict(list)
    for path, reason in sorted(skipped.items()):
        names_by_reason[reason].append(str(path.relative_to(directory)))
    return [f"  left out {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]


def _load_cached(path: Path, unit: ObjectUnit) -> tuple[Body, list[str]]:
    """Return the body in `path`, and the warnings about it."""

    def load() -> tuple[tuple[Body, list[str]], set[Path]]:
        model = _read_model(path, unit)
        body, shape_warnings = _build_body(path, model)
        return (body, list(dict.fromkeys(model.warnings + shape_warnings))), model.source_paths

    return _cache.get((path, unit), load)


def _read_model(path: Path, unit: ObjectUnit) -> ObjectModel:
    if path.suffix.lower() == ".urdf":
        return read_urdf(path)
    if path.suffix.lower() in MJCF_SUFFIXES:
        return read_mjcf(path)
    return read_mesh_file(path, METERS_PER_UNIT[unit])


def _build_body(path: Path, model: ObjectModel) -> tuple[Body, list[str]]:
    bounds = np.concatenate([mesh.bounds for mesh in model.meshes])
    lower, upper = bounds.min(axis=0), bounds.max(axis=0)
    _check_length(path, (upper - lower).max(), model.unit_scale)
    if model.mass is not None and not MIN_MASS <= model.mass <= MAX_MASS:
        raise InputError(
            f"{path}: the mass of {model.mass:g} kg is outside the limits of "
            f"{MIN_MASS:g} to {MAX_MASS:g} kg; masses are kilograms"
        )
    shape, warnings = build_shape(path, model)
    center = model.center_of_mass
    if center is not None and ((lower < center) & (center < upper)).all():
        offset = center - (lower + upper) / 2
        # A sphere stays an exact primitive unless it is unbalanced.
        if shape.primitive is None or np.abs(offset).max() > 1e-5:
            shape = replace(shape, center_of_mass=offset, primitive=None)
    mass = model.mass or min(max(DENSITY * shape.volume, MIN_MASS), MAX_ESTIMATED_MASS)
    pose = np.array([0, 0, 0, 0, 0, 0, 1.0])
    return Body(shape, pose, mass=mass, friction=model.friction or Body.friction), warnings


def _check_length(path: Path, length: float, unit_scale: float) -> None:
    if MIN_LENGTH <= length <= MAX_LENGTH:
        return
    if path.suffix.lower() in MESH_SUFFIXES:
        options = [
            f"--object-unit {unit} ({length / unit_scale * scale:g} m)"
            for unit, scale in reversed(METERS_PER_UNIT.items())
            if MIN_LENGTH <= length / unit_scale * scale <= MAX_LENGTH
        ]
        remedy = f"if its unit differs, give {' or '.join(options)}" if options else "rescale the mesh"
    else:
        remedy = 'lengths are meters, so a mesh in millimeters needs scale="0.001 0.001 0.001"'
    raise InputError(
        f"{path}: the object is {length:g} m long, "
        f"outside the limits of {MIN_LENGTH} to {MAX_LENGTH} m; {remedy}"
    )
