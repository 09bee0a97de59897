"""Deciding which files in a directory tree are objects, and which are parts or copies of another file."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.mesh import MESH_FORMATS, MESH_SUFFIXES
from pushgrasp.scenes.loaders.mjcf import MJCF_SUFFIXES, list_included_files, list_mjcf_meshes
from pushgrasp.scenes.loaders.model import MAX_XML_BYTES
from pushgrasp.scenes.loaders.urdf import list_urdf_meshes
from pushgrasp.scenes.loaders.xml_files import parse_xml

DESCRIPTION_SUFFIXES = (".urdf", *MJCF_SUFFIXES)
OBJECT_SUFFIXES = (*DESCRIPTION_SUFFIXES, *MESH_SUFFIXES)
OBJECT_FORMATS = f"URDF, MJCF, {MESH_FORMATS}"
MAX_DIRECTORY_OBJECTS = 1000
MAX_DIRECTORY_FILES = 50_000

_UNSUPPORTED_SUFFIX = re.compile(
    r"\.(3ds|3mf|blend|fbx|ige?s|msh|off|sdf|sldprt|ste?p|usd[acz]?|vtk|wrl|x3d|xacro|zip|t?gz|tar|7z|rar)"
)
_GENERIC_STEMS = (
    *("textured", "textured_simple", "model", "model_normalized", "mobility", "object", "mesh", "scene"),
    *("visual", "nontextured", ""),
)
"""File names that data sets use for every object, in order of preference."""
_GENERIC_DIRECTORY = re.compile(
    r"mesh(es)?|models?|assets?|visuals?|urdfs?|mjcf|xmls?|objs?|stls?|ply|dae|glb|gltf"
    r"|google_\d+k|poisson|tsdf|clouds"
)
"""Directories that name a format, or one of YCB's reconstructions, and not an object."""
_COLLISION_WORDS = r"(?:collisions?|collider|coll?|v-?hacd|coacd|convex|cvx|hulls?|decomp(?:osed|osition)?)"
_COLLISION_MARKER = re.compile(
    rf"(?:^|[-_. ]){_COLLISION_WORDS}(?:[-_. ]?(?:{_COLLISION_WORDS}|mesh|part|piece))*([-_. ]?\d+)?$"
)
_VISUAL_MARKER = re.compile(r"[-_. ](visual|vis|textured)$")


@dataclass(frozen=True)
class ObjectFiles:
    """The files that describe one object."""

    name: str
    candidates: list[Path]
    """Complete versions of the object, in order of preference."""
    collision_copies: list[Path]


@dataclass(frozen=True)
class _Identity:
    """What a file's path says about the object that it describes."""

    key: Path
    """Equal for all versions of one object."""
    name: str
    directory: Path
    """The nearest directory whose name is not generic."""
    is_collision_copy: bool
    is_fragment: bool
    """Whether the file is one numbered convex part of a collision model."""
    rank: tuple[int, ...]
    """Lower is preferred."""


def find_objects(directory: Path) -> tuple[list[ObjectFiles], dict[Path, str]]:
    """Return the objects in `directory` and below it, sorted by name, and the reason for each skipped file.

    Files that a URDF or MJCF file refers to are part of its object, and appear in neither result.
    """
    if not directory.is_dir():
        raise InputError(f"{directory}: no such directory of objects")
    paths, skipped = _list_object_files(directory)
    identities = {path: _identify(path, directory) for path in paths}
    descriptions = [path for path in paths if path.suffix.lower() in DESCRIPTION_SUFFIXES]
    _check_object_count(directory, len({identities[path].key for path in descriptions}))
    owners = _find_owners(descriptions, skipped)
    referenced = {path: owners[resolved] for path in paths if (resolved := path.resolve()) in owners}
    owners_by_key = {identities[path].key: owner for path, owner in referenced.items()}

    groups: dict[Path, list[Path]] = defaultdict(list)
    for path in paths:
        if path not in referenced and path not in skipped:
            key = identities[path].key
            # An unreferenced export of a referenced mesh is a version of the referring object.
            if path.suffix.lower() in MESH_SUFFIXES and key in owners_by_key:
                key = identities[owners_by_key[key]].key
            groups[key].append(path)

    directories_with_objects = {
        identity.directory for identity in identities.values() if not identity.is_collision_copy
    } - {directory}
    objects = []
    for group in groups.values():
        group.sort(key=lambda path: identities[path].rank)
        best = identities[group[0]]
        is_mesh = group[0].suffix.lower() in MESH_SUFFIXES
        if (
            is_mesh
            and best.is_collision_copy
            and (best.is_fragment or best.directory in directories_with_objects)
        ):
            skipped |= dict.fromkeys(group, "collision geometry that no URDF or MJCF file refers to")
            continue
        copies = [path for path in group[1:] if identities[path].is_collision_copy]
        name = best.name if len(group) > 1 or best.key == best.directory else group[0].stem
        objects.append(ObjectFiles(name, [path for path in group if path not in copies], copies))
    _check_object_count(directory, len(objects))
    return _assign_unique_names(objects, directory), skipped


def _check_object_count(directory: Path, object_count: int) -> None:
    if object_count > MAX_DIRECTORY_OBJECTS:
        raise InputError(
            f"{directory}: {object_count:,} objects exceed the limit of {MAX_DIRECTORY_OBJECTS:,}"
        )


def _assign_unique_names(objects: list[ObjectFiles], directory: Path) -> list[ObjectFiles]:
    """Return `objects` sorted by name. Objects with equal names are named by their relative paths."""
    name_counts = Counter(files.name for files in objects)
    renamed = [
        files
        if name_counts[files.name] == 1
        else ObjectFiles(
            files.candidates[0].relative_to(directory).as_posix(), files.candidates, files.collision_copies
        )
        for files in objects
    ]
    return sorted(renamed, key=lambda files: files.name)


def _identify(path: Path, root: Path) -> _Identity:
    directory, in_collision_directory, resolution = path.parent, False, 0
    while directory != root:
        directory_name = directory.name.lower()
        if re.fullmatch(rf"{_COLLISION_WORDS}([-_ ]?(meshes|models|parts))?", directory_name):
            in_collision_directory = True
        elif not _GENERIC_DIRECTORY.fullmatch(directory_name):
            break
        elif match := re.fullmatch(r"google_(\d+)k", directory_name):
            resolution = int(match[1])
        directory = directory.parent

    collision = _COLLISION_MARKER.search(path.stem.lower())
    marker = collision or _VISUAL_MARKER.search(path.stem.lower())
    stem = path.stem[: marker.start()] if marker else path.stem
    is_generic = stem.lower() in _GENERIC_STEMS
    name = Path(os.path.abspath(directory)).name if is_generic else stem  # noqa: PTH100 (keeps a link's name)
    is_collision_copy = in_collision_directory or collision is not None
    rank = (
        path.suffix.lower() in MESH_SUFFIXES,
        is_collision_copy,
        _GENERIC_STEMS.index(stem.lower()) if is_generic else 0,
        OBJECT_SUFFIXES.index(path.suffix.lower()),
        # YCB's Google scans are its best, and the one with 16k faces is fine enough.
        not resolution,
        resolution,
    )
    key = directory if is_generic or stem == directory.name else directory / stem
    return _Identity(key, name, directory, is_collision_copy, bool(collision and collision[1]), rank)


def _find_owners(descriptions: list[Path], skipped: dict[Path, str]) -> dict[Path, Path]:
    """Return the description that refers to each resolved path. Add MJCF wrapper scenes to `skipped`."""
    owners: dict[Path, Path] = {}
    for path in descriptions:
        # Loading the file reports the same error.
        with contextlib.suppress(InputError):
            if path.suffix.lower() == ".urdf":
                references = list_urdf_meshes(path)
            else:
                references = list_included_files(path)
                models = [included for included in references if _defines_body(included)]
                if models and not _defines_body(path):
                    skipped[path] = f"a scene that includes {models[0].name}"
                    continue
                references += list_mjcf_meshes(path)
            owners |= {reference.resolve(): path for reference in references}
    return owners


def _defines_body(path: Path) -> bool:
    root = parse_xml(path, "MJCF")
    return root.tag == "mujoco" and root.find("worldbody/body") is not None


def _list_object_files(directory: Path) -> tuple[list[Path], dict[Path, str]]:
    """Return the non-hidden files of supported formats, and the reason for skipping each other 3D file."""
    paths: dict[Path, Path] = {}
    skipped: dict[Path, str] = {}
    visited, entry_count = set(), 0

    def record_error(error: OSError) -> None:
        skipped[Path(error.filename)] = str(error.strerror)

    for parent, subdirectories, filenames in os.walk(directory, onerror=record_error, followlinks=True):
        if (resolved_parent := Path(parent).resolve()) in visited:
            skipped[Path(parent)] = "a link to a directory that was already read"
            subdirectories.clear()
            continue
        visited.add(resolved_parent)
        entry_count += len(subdirectories) + len(filenames)
        if entry_count > MAX_DIRECTORY_FILES:
            raise InputError(f"{directory}: the directory exceeds the limit of {MAX_DIRECTORY_FILES:,} files")
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(filenames) if not name.startswith(".")):
            if _UNSUPPORTED_SUFFIX.fullmatch(path.suffix.lower()):
                skipped[path] = f"unsupported format; objects are {OBJECT_FORMATS} files"
            elif _is_object_file(path) and (first := paths.setdefault(path.resolve(), path)) != path:
                skipped[path] = f"the same file as {first.relative_to(directory)}"
    return list(paths.values()), skipped


def _is_object_file(path: Path) -> bool:
    """Return whether `path` has a supported format. Other XML files, such as `package.xml`, do not."""
    if path.suffix.lower() != ".xml":
        return path.suffix.lower() in OBJECT_SUFFIXES
    if not path.is_file():
        return False
    with contextlib.suppress(OSError), path.open("rb") as file:
        return re.search(rb"<mujoco[\s>]", file.read(MAX_XML_BYTES)) is not None
    return True
