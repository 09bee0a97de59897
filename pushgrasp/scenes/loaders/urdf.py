"""Reading a URDF file as one rigid object, with every joint at zero."""

import io
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders.assets import AssetResolver
from pushgrasp.scenes.loaders.mesh import read_mesh_file
from pushgrasp.scenes.loaders.model import MAX_FACES, ObjectModel
from pushgrasp.scenes.loaders.xml_files import parse_xml
from pushgrasp.scenes.visual_meshes import get_texture_image, has_own_appearance

if TYPE_CHECKING:
    from trimesh import Trimesh


def read_urdf(path: Path) -> ObjectModel:
    """Return the object in `path`.

    Collision geometry is often a coarse copy, so it is used only if the visual one is absent or unreadable.
    """
    robot = parse_xml(path, "URDF")
    try:
        model = _read_surface(robot, path.parent)
        model.mass, model.center_of_mass = _read_inertial(robot)
        (friction,) = _parse_numbers(robot.find("link/contact/lateral_friction"), "value", [0])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    model.friction = float(friction) if friction > 0 else None
    model.source_paths |= {path, *_list_mesh_paths(robot, path.parent)}
    return model


def list_urdf_meshes(path: Path) -> list[Path]:
    """Return every mesh file that the URDF file `path` refers to."""
    return _list_mesh_paths(parse_xml(path, "URDF"), path.parent)


def _list_mesh_paths(robot: Element, directory: Path) -> list[Path]:
    return [_resolve_filename(mesh.get("filename", ""), directory) for mesh in robot.iter("mesh")]


def _read_surface(robot: Element, directory: Path) -> ObjectModel:
    has_collision = robot.find("link/collision") is not None
    if robot.find("link/visual") is None:
        if not has_collision:
            raise InputError("no link has visual or collision geometry")
        return _read_links(robot, "collision", directory)
    try:
        model = _read_links(robot, "visual", directory)
    except InputError as error:
        if not has_collision:
            raise
        model = _read_links(robot, "collision", directory)
        model.warnings.append(f"using the collision geometry, as the visual one is unusable: {error}")
        return model
    for link in robot.findall("link[collision]"):
        if link.find("visual") is None:
            model.warnings.append(f"link {link.get('name')!r} is left out, as it has no visual geometry")
    return model


def _read_links(robot: Element, tag: str, directory: Path) -> ObjectModel:
    """Return the geometry of all `tag` elements ("visual" or "collision"), in the root link's frame."""
    model = ObjectModel()
    for link in robot.findall("link"):
        link_pose = _compute_link_pose(robot, link.get("name"))
        for element in link.findall(tag):
            part = read_geometry(element, directory)
            apply_material(part, element.find("material"), robot, directory)
            model.meshes += [mesh.apply_transform(link_pose @ parse_origin(element)) for mesh in part.meshes]
            model.source_paths |= part.source_paths
            model.warnings += part.warnings
            if sum(len(mesh.faces) for mesh in model.meshes) > MAX_FACES:
                raise InputError(f"the {tag} meshes exceed the limit of {MAX_FACES:,} faces")
    return model


def _read_inertial(robot: Element) -> tuple[float | None, np.ndarray | None]:
    """Return the total mass and the center of mass, shape (3,), each None if unspecified."""
    masses, centers = [], []
    for link in robot.findall("link"):
        if (inertial := link.find("inertial")) is not None:
            masses.append(_parse_numbers(inertial.find("mass"), "value", [0])[0])
            centers.append((_compute_link_pose(robot, link.get("name")) @ parse_origin(inertial))[:3, 3])
    if min(masses, default=0) < 0:
        raise InputError(f"mass must not be negative, got {min(masses):g}")
    # An all-zero origin is more often a placeholder than a measurement.
    center = np.average(centers, axis=0, weights=masses) if sum(masses) and np.any(centers) else None
    return float(sum(masses)) or None, center


def _compute_link_pose(robot: Element, link_name: str | None) -> np.ndarray:
    """Return the transform from the link's frame to the root link's, shape (4, 4)."""
    joints = {
        child.get("link"): joint for joint in robot.findall("joint") for child in joint.findall("child")
    }
    pose = np.eye(4)
    while (joint := joints.pop(link_name, None)) is not None and (parent := joint.find("parent")) is not None:
        pose, link_name = parse_origin(joint) @ pose, parent.get("link")
    return pose


def parse_origin(element: Element) -> np.ndarray:
    origin, pose = element.find("origin"), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", _parse_numbers(origin, "rpy", [0, 0, 0])).as_matrix()
    pose[:3, 3] = _parse_numbers(origin, "xyz", [0, 0, 0])
    return pose


def _parse_numbers(element: Element | None, attribute: str, default: list[float]) -> np.ndarray:
    if element is None or attribute not in element.attrib:
        return np.array(default, dtype=float)
    text = element.attrib[attribute]
    try:
        numbers = np.array(text.split(), dtype=float)
    except ValueError:
        numbers = np.empty(0)
    if attribute == "scale" and len(numbers) == 1:
        numbers = numbers.repeat(3)
    if len(numbers) != len(default) or not np.isfinite(numbers).all():
        expected = "a number" if len(default) == 1 else f"{len(default)} numbers"
        raise InputError(f'<{element.tag} {attribute}="{text}"> needs {expected}, with decimal points')
    return numbers


def read_geometry(element: Element, directory: Path) -> ObjectModel:
    from trimesh import creation

    geometry = element.find("geometry/*")
    if geometry is None or geometry.tag not in ("mesh", "box", "cylinder", "capsule", "sphere"):
        raise InputError(f"a <{element.tag}> needs a mesh, box, cylinder, capsule or sphere as its geometry")
    if geometry.tag == "mesh":
        scale = np.diag([*_parse_numbers(geometry, "scale", [1, 1, 1]), 1])
        path = _resolve_filename(geometry.get("filename", ""), directory)
        part = read_mesh_file(path, apply_dae_up_axis=False)
        part.meshes = [mesh.apply_transform(scale) for mesh in part.meshes]
        return part
    if geometry.tag == "box":
        return ObjectModel([creation.box(_parse_numbers(geometry, "size", [0, 0, 0]))])
    (radius,), (length,) = _parse_numbers(geometry, "radius", [0]), _parse_numbers(geometry, "length", [0])
    if radius <= 0 or (length <= 0 and geometry.tag != "sphere"):
        raise InputError(f"the dimensions of a <{geometry.tag}> must be positive, got {geometry.attrib}")
    if geometry.tag == "sphere":
        return ObjectModel([creation.icosphere(3, radius)])
    is_capsule = geometry.tag == "capsule"
    return ObjectModel(
        [creation.capsule(length, radius) if is_capsule else creation.cylinder(radius, length)]
    )


def apply_material(part: ObjectModel, material: Element | None, robot: Element, directory: Path) -> None:
    """Apply the texture of `material` to untextured meshes, or else its color to uncolored ones."""
    from trimesh.visual import ColorVisuals, TextureVisuals

    if material is None:
        return
    # A material may be defined by name elsewhere in the file.
    definitions = [material, *(other for other in robot.iter("material") if _has_same_name(other, material))]
    textures = [texture for definition in definitions for texture in definition.findall("texture[@filename]")]
    colors = [color for definition in definitions for color in definition.findall("color")]
    untextured: list[Trimesh] = [mesh for mesh in part.meshes if get_texture_image(mesh) is None]
    if untextured and textures and (image := _read_texture(textures[0].attrib["filename"], directory, part)):
        for mesh in untextured:
            mesh.visual = TextureVisuals(getattr(mesh.visual, "uv", None), image=image)
        # The texture replaces whatever material the mesh file itself lacks.
        part.warnings.clear()
    for mesh in untextured:
        if colors and not has_own_appearance(mesh):
            rgba = (255 * _parse_numbers(colors[0], "rgba", [1] * 4).clip(0, 1)).astype(np.uint8)
            mesh.visual = ColorVisuals(mesh, face_colors=rgba)


def _has_same_name(first: Element, second: Element) -> bool:
    return bool(first.get("name")) and first.get("name") == second.get("name")


def _read_texture(filename: str, directory: Path, part: ObjectModel) -> Image.Image | None:
    """Return the image, or None after adding a warning to `part`."""
    resolver = AssetResolver(directory)
    try:
        reference = str(_resolve_filename(filename, directory)) if "://" in filename else filename
        return Image.open(io.BytesIO(resolver.get(reference)))
    except OSError as error:
        part.warnings.append(str(error))
        return None
    finally:
        part.source_paths |= resolver.searched_paths


def _resolve_filename(filename: str, directory: Path) -> Path:
    """Return the path of `filename`. A `package://` URI is searched in `directory` and its two parents."""
    scheme, _, relative_path = filename.replace("\\", "/").rpartition("://")
    if scheme not in ("package", "model"):
        return directory / relative_path
    roots = (directory, *directory.resolve().parents[:2])
    candidates = [root / tail for tail in (relative_path, relative_path.partition("/")[2]) for root in roots]
    return next((candidate for candidate in candidates if candidate.is_file()), candidates[0])
