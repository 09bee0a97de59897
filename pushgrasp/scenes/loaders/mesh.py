"""Reading OBJ, glTF, DAE, PLY and STL files through trimesh."""

import codecs
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.assets import AssetResolver, split_map_options
from pushgrasp.scenes.loaders.model import MAX_MESH_BYTES, ObjectModel, check_face_count, check_file
from pushgrasp.scenes.visual_meshes import get_texture_image, has_own_appearance

if TYPE_CHECKING:
    from trimesh import Trimesh

MESH_SUFFIXES = (".obj", ".glb", ".gltf", ".dae", ".ply", ".stl")
"""In order of preference among several exports of one object: formats with textures first."""
MESH_FORMATS = "OBJ, STL, PLY, GLB, glTF or DAE"
_Z_UP_FROM_Y_UP = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1.0]])
_COMPRESSION = re.compile(rb'"extensionsRequired"\s*:\s*\[[^\]]*"(\w+_(?:draco_mesh|meshopt)_compression)"')


def read_mesh_file(path: Path, unit_scale: float = 1.0, apply_dae_up_axis: bool = True) -> ObjectModel:
    """Return the meshes in `path`, one per material, with node transforms applied and z up.

    Args:
        unit_scale: Meters per unit of the coordinates. A DAE file's own `<unit>` takes precedence.
        apply_dae_up_axis: False for a URDF's meshes, whose `<up_axis>` ROS ignores.
    """
    suffix = path.suffix.lower()
    if suffix not in MESH_SUFFIXES:
        raise InputError(f"{path}: a mesh must be an {MESH_FORMATS} file")
    check_file(path, MAX_MESH_BYTES, "mesh")
    content, resolver = path.read_bytes().removeprefix(codecs.BOM_UTF8), AssetResolver(path.parent)
    if suffix in (".glb", ".gltf") and (extension := _COMPRESSION.search(content)):
        raise InputError(f"{path}: {extension[1].decode()} is not supported; export the mesh uncompressed")
    if suffix == ".dae" and b"instance_visual_scene" not in content:
        raise InputError(f"{path}: the DAE file has no <scene>")
    meshes = _parse_meshes(path, content, resolver)

    is_y_up = suffix in (".glb", ".gltf") or (
        suffix == ".dae" and apply_dae_up_axis and not re.search(rb"<up_axis>\s*[XZ]_UP", content)
    )
    declared_scale = 1.0
    if suffix == ".dae" and (units := meshes[0].metadata.get("units", "meters")) != "meters":
        declared_scale, unit_scale = float(units.split()[0]), 1.0
    transform = np.diag([declared_scale * unit_scale] * 3 + [1]) @ (_Z_UP_FROM_Y_UP if is_y_up else np.eye(4))
    for mesh in meshes:
        mesh.apply_transform(transform)
        _apply_map_options(mesh)

    warnings = resolver.errors
    if not warnings and b"\nusemtl" in content and not all(map(has_own_appearance, meshes)):
        warnings = ["a material named by usemtl is not defined in an MTL file"]
    return ObjectModel(
        meshes, unit_scale=unit_scale, source_paths={path, *resolver.searched_paths}, warnings=warnings
    )


def _parse_meshes(path: Path, content: bytes, resolver: AssetResolver) -> list[Trimesh]:
    import trimesh

    try:
        scene = trimesh.load_scene(io.BytesIO(content), path.suffix[1:].lower(), resolver, process=False)  # type: ignore[arg-type]
        nodes = [scene.graph[node] for node in scene.graph.nodes_geometry]
        instances = [(scene.geometry[name], pose) for pose, name in nodes]
        instances = [(mesh, pose) for mesh, pose in instances if len(getattr(mesh, "faces", ()))]
        check_face_count(path, sum(len(mesh.faces) for mesh, _ in instances))
        # Copying a mesh copies its texture too, so it is done only if nodes share a mesh.
        is_shared = len({name for _, name in nodes}) < len(nodes)
        meshes = [(mesh.copy() if is_shared else mesh).apply_transform(pose) for mesh, pose in instances]
        is_finite = all(np.isfinite(mesh.triangles).all() for mesh in meshes)
    except InputError:
        raise
    except Exception as error:  # trimesh's parsers raise arbitrary exception types on a corrupt file
        raise InputError(f"{path}: not a readable mesh ({error})") from error
    if not meshes:
        raise InputError(f"{path}: the mesh has no faces")
    if not is_finite:
        raise InputError(f"{path}: the mesh has a vertex that is not finite")
    return meshes


def _apply_map_options(mesh: Trimesh) -> None:
    """Apply the scale (`-s`) and offset (`-o`) of an MTL texture statement to the texture coordinates."""
    image, uv = get_texture_image(mesh), getattr(mesh.visual, "uv", None)
    if image is None or uv is None or not (options := split_map_options(image.info.get("file_path", ""))[0]):
        return
    scale = np.array([*options.get("s", []), 1, 1][:2], float)
    offset = np.array([*options.get("o", []), 0, 0][:2], float)
    mesh.visual.uv = uv * scale + offset  # type: ignore[union-attr]
