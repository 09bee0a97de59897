"""Reading an MJCF file as one rigid object, through MuJoCo's compiler, in its reference configuration."""

from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.model import MAX_MESH_BYTES, ObjectModel, check_face_count, check_file
from pushgrasp.scenes.loaders.xml_files import parse_xml

if TYPE_CHECKING:
    from mujoco import MjModel, MjSpec
    from trimesh import Trimesh

MJCF_SUFFIXES = (".xml", ".mjcf")
_DEFAULT_DENSITY, _DEFAULT_FRICTION, _DEFAULT_RGBA = 1000.0, 1.0, (0.5, 0.5, 0.5, 1.0)
"""MuJoCo's values for a geom that specifies none."""
_MAX_VISIBLE_GROUP = 2
"""MuJoCo hides higher geom groups by default."""
_MIN_VISUAL_COVERAGE = 0.8
"""Non-colliding geoms that span this fraction of the object along every axis are its whole surface."""


def read_mjcf(path: Path) -> ObjectModel:
    """Return the object in `path`: its visible geoms, and its mass and friction if it specifies them."""
    import mujoco

    spec = parse_spec(path)
    mesh_paths, texture_paths = _list_mesh_paths(spec, path), _list_texture_paths(spec, path)
    model = ObjectModel(source_paths={path, *list_included_files(path), *mesh_paths, *texture_paths.values()})
    for mesh_path in mesh_paths:
        check_file(mesh_path, MAX_MESH_BYTES, "mesh")
    for texture in list(spec.textures):
        if texture.file and not texture_paths[texture.file].is_file():
            model.warnings.append(f"the texture {texture.file} is missing")
            for material in spec.materials:
                material.textures = ["" if name == texture.name else name for name in material.textures]
            spec.delete(texture)
    # Compiling marks every inertial as explicit.
    has_mass = _specifies_mass(spec)
    # MuJoCo's asset cache would return the old version of an edited mesh.
    mujoco.mj_clearCache(mujoco.mj_getCache())
    try:
        compiled = spec.compile()
    except ValueError as error:
        raise create_mjcf_error(path, error) from None
    free_body_count = np.count_nonzero(compiled.jnt_type == mujoco.mjtJoint.mjJNT_FREE)
    if free_body_count > 1:
        raise InputError(f"{path}: a scene of {free_body_count} free bodies, not one object")
    data = mujoco.MjData(compiled)
    mujoco.mj_kinematics(compiled, data)

    # If the file has a body, then geoms of the world itself are its surroundings, such as a floor.
    geom_ids = np.flatnonzero((compiled.geom_bodyid > 0) | (compiled.nbody == 1))
    geom_ids = geom_ids[compiled.geom_type[geom_ids] != mujoco.mjtGeom.mjGEOM_PLANE]
    if not len(geom_ids):
        raise InputError(f"{path}: the model has no geom")
    if ignored_count := compiled.ngeom - len(geom_ids):
        model.warnings.append(f"{ignored_count} geom(s) fixed to the world are left out")
    visible_ids = [
        geom_id
        for geom_id in geom_ids
        if compiled.geom_group[geom_id] <= _MAX_VISIBLE_GROUP and _get_rgba(compiled, geom_id)[3] > 0
    ] or list(geom_ids)
    meshes = {}
    for geom_id in visible_ids:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = data.geom_xmat[geom_id].reshape(3, 3), data.geom_xpos[geom_id]
        meshes[geom_id] = create_geom_mesh(compiled, geom_id, path).apply_transform(pose)
        check_face_count(path, sum(len(mesh.faces) for mesh in meshes.values()))
    collides = (compiled.geom_contype | compiled.geom_conaffinity) != 0
    model.meshes = _select_surface(meshes, collides)

    if has_mass and (mass := float(compiled.body_mass[1:].sum())):
        model.mass, model.center_of_mass = mass, compiled.body_mass[1:] @ data.xipos[1:] / mass
    frictions = compiled.geom_friction[geom_ids[collides[geom_ids]], 0]
    if (frictions != _DEFAULT_FRICTION).any():
        model.friction = float(frictions.mean()) or None
    return model


def list_mjcf_meshes(path: Path) -> list[Path]:
    """Return every mesh file that the MJCF file `path` refers to."""
    return _list_mesh_paths(parse_spec(path), path)


def list_included_files(path: Path) -> list[Path]:
    """Return the files that the MJCF file `path` includes directly."""
    return [path.parent / include.get("file", "") for include in parse_xml(path, "MJCF").iter("include")]


def parse_spec(path: Path) -> MjSpec:
    import mujoco

    root = parse_xml(path, "MJCF")
    if root.tag != "mujoco":
        raise InputError(f"{path}: the root element of an MJCF file must be <mujoco>, got <{root.tag}>")
    try:
        # MuJoCo selects its parser by the suffix, so the content is passed under the only one it accepts.
        virtual_path = str(path.with_suffix(".xml"))
        return mujoco.MjSpec.from_file(virtual_path, include={virtual_path: ElementTree.tostring(root)})
    except ValueError as error:
        raise create_mjcf_error(path, error) from None


def create_mjcf_error(path: Path, error: ValueError) -> InputError:
    return InputError(f"{path}: not a readable MJCF file ({' '.join(str(error).split())})")


def _resolve_asset(spec: MjSpec, path: Path, asset_directory: str, filename: str) -> Path:
    asset = Path(filename.replace("\\", "/"))
    return path.parent / asset_directory / (asset.name if spec.strippath else asset)


def _list_mesh_paths(spec: MjSpec, path: Path) -> list[Path]:
    return [_resolve_asset(spec, path, spec.meshdir, mesh.file) for mesh in spec.meshes if mesh.file]


def _list_texture_paths(spec: MjSpec, path: Path) -> dict[str, Path]:
    filenames = filter(None, (texture.file for texture in spec.textures))
    return {filename: _resolve_asset(spec, path, spec.texturedir, filename) for filename in filenames}


def _specifies_mass(spec: MjSpec) -> bool:
    """Return False if all mass comes from the default density, which counts overlapping geoms repeatedly."""
    return (
        spec.compiler.settotalmass > 0
        or any(body.explicitinertial for body in spec.bodies)
        or any(not np.isnan(geom.mass) or geom.density != _DEFAULT_DENSITY for geom in spec.geoms)
    )


def _select_surface(meshes: dict[int, Trimesh], collides: np.ndarray) -> list[Trimesh]:
    """Return `meshes`, keyed by geom id, without the colliding ones if those duplicate the others."""
    visual = [mesh for geom_id, mesh in meshes.items() if not collides[geom_id]]
    if not visual:
        return list(meshes.values())
    visual_extent, extent = (
        np.ptp(np.concatenate([mesh.bounds for mesh in group]), axis=0) for group in (visual, meshes.values())
    )
    return visual if (visual_extent >= _MIN_VISUAL_COVERAGE * extent).all() else list(meshes.values())


def _get_rgba(compiled: MjModel, geom_id: int) -> np.ndarray:
    """Return the geom's color, which overrides its material's unless it is the default."""
    rgba, material_id = compiled.geom_rgba[geom_id], compiled.geom_matid[geom_id]
    return compiled.mat_rgba[material_id] if material_id >= 0 and np.allclose(rgba, _DEFAULT_RGBA) else rgba


def create_geom_mesh(compiled: MjModel, geom_id: int, path: Path) -> Trimesh:
    """Return the geom's surface in its own frame, with its color and texture."""
    from mujoco import mjtGeom
    from trimesh import Trimesh, creation
    from trimesh.visual import TextureVisuals
    from trimesh.visual.material import PBRMaterial

    size, uv = compiled.geom_size[geom_id], None
    match mjtGeom(compiled.geom_type[geom_id]):
        case mjtGeom.mjGEOM_MESH | mjtGeom.mjGEOM_SDF:
            vertices, uv = _read_mesh_asset(compiled, compiled.geom_dataid[geom_id])
            mesh = Trimesh(vertices, np.arange(len(vertices)).reshape(-1, 3), process=False)
        case mjtGeom.mjGEOM_BOX:
            mesh = creation.box(2 * size)
        case mjtGeom.mjGEOM_SPHERE:
            mesh = creation.icosphere(3, size[0])
        case mjtGeom.mjGEOM_ELLIPSOID:
            mesh = creation.icosphere(3).apply_scale(size)
        case mjtGeom.mjGEOM_CYLINDER:
            mesh = creation.cylinder(size[0], 2 * size[1])
        case mjtGeom.mjGEOM_CAPSULE:
            mesh = creation.capsule(2 * size[1], size[0])
        case geom_type:
            raise InputError(f"{path}: the geom type {geom_type.name} is not supported")
    color = (255 * _get_rgba(compiled, geom_id).clip(0, 1)).round().astype(np.uint8)
    material = PBRMaterial(baseColorFactor=color, baseColorTexture=_read_texture(compiled, geom_id))
    mesh.visual = TextureVisuals(uv, material)
    return mesh


def _read_mesh_asset(compiled: MjModel, mesh_id: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the position, shape (3F, 3), and texture coordinates, shape (3F, 2), of each face corner."""
    faces = slice(
        compiled.mesh_faceadr[mesh_id], compiled.mesh_faceadr[mesh_id] + compiled.mesh_facenum[mesh_id]
    )
    vertices = compiled.mesh_vert[compiled.mesh_vertadr[mesh_id] + compiled.mesh_face[faces].ravel()]
    if (address := compiled.mesh_texcoordadr[mesh_id]) < 0:
        return vertices, None
    # MuJoCo's v axis points down the image, and trimesh's up.
    return vertices, compiled.mesh_texcoord[address + compiled.mesh_facetexcoord[faces].ravel()] * (1, -1) + (
        0,
        1,
    )


def _read_texture(compiled: MjModel, geom_id: int) -> Image.Image | None:
    from mujoco import mjtTextureRole

    if (material_id := compiled.geom_matid[geom_id]) < 0:
        return None
    roles = [int(mjtTextureRole.mjTEXROLE_RGB), int(mjtTextureRole.mjTEXROLE_RGBA)]
    if (texture_id := compiled.mat_texid[material_id, roles].max()) < 0:
        return None
    pixels = compiled.texture(texture_id).data
    return Image.fromarray(np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]))
