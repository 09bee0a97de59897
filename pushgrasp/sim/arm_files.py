"""Reading an arm's joints and link geometry from an MJCF or URDF file, through MuJoCo's compiler."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from xml.etree import ElementTree

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.core.arms import JOINT_COUNTS
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.loaders import mjcf, urdf
from pushgrasp.scenes.loaders.xml_files import parse_xml

if TYPE_CHECKING:
    from trimesh import Trimesh

Geometry = Literal["visual", "collision"]
UNLIMITED_RANGE = (-100.0, 100.0)
"""The range of a continuous joint, in radians."""
_AXIS_TOLERANCE = 0.01
_MAX_VISIBLE_GROUP = 2


@dataclass(frozen=True, eq=False)
class ArmFile:
    """An arm of J joints at zero angles. The origin is that of the link that carries the first joint."""

    name: str
    frames: np.ndarray
    """The (J + 1, 4, 4) poses of the link frames, as `core.arms` defines them."""
    limits: np.ndarray
    """(J, 2) radians."""
    meshes: dict[int, list[Trimesh]]
    """The surface of each link that has any, without what is mounted on the flange."""


def read_arm_file(path: Path, flange_name: str, geometry: Geometry) -> ArmFile:
    """Return the chain from the base to the site or link `flange_name`.

    A link without `geometry` of the requested kind contributes the other kind.
    """
    root = parse_xml(path, "MJCF or URDF")
    if root.tag not in ("mujoco", "robot"):
        raise InputError(f"{path}: the root element must be <mujoco> or <robot>, got <{root.tag}>")
    if any("xacro" in element.tag for element in root.iter()):
        raise InputError(f"{path}: has xacro macros; expand them first, with `xacro FILE > arm.urdf`")
    try:
        spec = _parse_urdf(root) if root.tag == "robot" else _parse_mjcf(path, geometry)
        spec.compiler.fusestatic = False
        # MuJoCo's asset cache would return the old version of an edited mesh.
        mujoco.mj_clearCache(mujoco.mj_getCache())
        model = spec.compile()
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: MuJoCo cannot load it ({' '.join(str(error).split())})") from None
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE]] = 0
    mujoco.mj_kinematics(model, data)
    try:
        flange_body, flange = _find_flange(model, data, flange_name)
        joints = _find_chain(model, flange_body, flange_name)
        frames = np.array([*(_compute_joint_frame(model, data, joint) for joint in joints), flange])
        frames[-1] = _orient_flange(frames, flange_name)
        base = model.body_parentid[model.jnt_bodyid[joints[0]]]
        meshes: dict[int, list[Trimesh]] = {}
        for body in range(model.nbody):
            if base not in (ancestors := _list_ancestors(model, body)):
                continue
            link = int(np.isin(model.jnt_bodyid[joints], ancestors).sum())
            for mesh in (
                _read_urdf_meshes(root, data, body, geometry, path)
                if root.tag == "robot"
                else _read_mjcf_meshes(model, data, body, path)
            ):
                if (
                    link < len(joints)
                    or (mesh.bounds.mean(axis=0) - frames[-1, :3, 3]) @ frames[-1, :3, 2] < 0
                ):
                    meshes.setdefault(link, []).append(mesh.apply_translation(-data.xpos[base]))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not any(link > 1 for link in meshes):
        raise InputError(f"{path}: the links have no geometry, which the collision checks need")
    frames[:, :3, 3] -= data.xpos[base]
    limits = np.where(model.jnt_limited[joints, None], model.jnt_range[joints], UNLIMITED_RANGE)
    return ArmFile(root.get("model") or root.get("name") or path.stem, frames, limits, meshes)


def _parse_mjcf(path: Path, geometry: Geometry) -> mujoco.MjSpec:
    """Return the model with only the geoms of one kind, as the visual meshes take seconds to compile."""
    spec = mjcf.parse_spec(path)
    for element in (*spec.pairs, *spec.sensors, *spec.actuators, *spec.tendons, *spec.equalities, *spec.keys):
        spec.delete(element)
    spec.compiler.discardvisual = False
    for body in spec.bodies:
        geoms = [geom for geom in body.geoms if geom.type != mujoco.mjtGeom.mjGEOM_PLANE]
        if geometry == "collision":
            selected = [geom for geom in geoms if geom.contype or geom.conaffinity]
        else:
            selected = [geom for geom in geoms if geom.group <= _MAX_VISIBLE_GROUP and geom.rgba[3] > 0]
        kept_ids = set(map(id, selected or geoms))
        for geom in body.geoms:
            if id(geom) not in kept_ids:
                spec.delete(geom)
    used_names = {geom.meshname for geom in spec.geoms}
    for mesh in spec.meshes:
        if (mesh.name or Path(mesh.file).stem) not in used_names:
            spec.delete(mesh)
    return _bound_inertia(spec)


def _parse_urdf(robot: ElementTree.Element) -> mujoco.MjSpec:
    """Return the links and joints alone, as MuJoCo resolves no `package://` URI."""
    skeleton = ElementTree.Element("robot", robot.attrib)
    skeleton.extend([ElementTree.Element("link", link.attrib) for link in robot.findall("link")])
    skeleton.extend(robot.findall("joint"))
    return _bound_inertia(mujoco.MjSpec.from_string(ElementTree.tostring(skeleton, encoding="unicode")))


def _bound_inertia(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Return `spec` with any invalid inertia corrected, as only its kinematics are used."""
    spec.compiler.boundmass, spec.compiler.boundinertia, spec.compiler.balanceinertia = 1e-3, 1e-6, True
    return spec


def _find_flange(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> tuple[int, np.ndarray]:
    """Return the body and the (4, 4) pose of the site or link `name`."""
    sites, bodies = (
        [model.site(i).name for i in range(model.nsite)],
        [model.body(i).name for i in range(model.nbody)],
    )
    if name in sites:
        return model.site_bodyid[sites.index(name)], _compose_pose(data.site(name).xmat, data.site(name).xpos)
    if name in bodies:
        return bodies.index(name), _compose_pose(data.body(name).xmat, data.body(name).xpos)
    names = ", ".join(filter(None, (*sites, *bodies[:0:-1])))
    raise InputError(f"has no site or link named {name!r} for the flange; it has {names:.400}")


def _list_ancestors(model: mujoco.MjModel, body: int) -> list[int]:
    """Return the bodies from the world to `body`, inclusive."""
    ancestors = [body]
    while ancestors[-1]:
        ancestors.append(model.body_parentid[ancestors[-1]])
    return ancestors[::-1]


def _find_chain(model: mujoco.MjModel, flange_body: int, flange_name: str) -> np.ndarray:
    """Return the ids of the joints from the base to `flange_body`."""
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, _list_ancestors(model, flange_body)))
    for joint in joints[model.jnt_type[joints] != mujoco.mjtJoint.mjJNT_HINGE]:
        raise InputError(
            f"the joint {model.joint(joint).name!r} before the flange {flange_name!r} is not revolute"
        )
    if len(joints) not in JOINT_COUNTS:
        raise InputError(
            f"an arm must have 6 or 7 joints before its flange {flange_name!r}, got {len(joints)}"
        )
    return joints


def _compute_joint_frame(model: mujoco.MjModel, data: mujoco.MjData, joint: int) -> np.ndarray:
    """Return the (4, 4) frame of the joint's body, moved to the joint and rotated to have its axis as z."""
    alignment = Rotation.align_vectors(model.jnt_axis[joint], (0, 0, 1))[0].as_matrix()
    return _compose_pose(data.xmat[model.jnt_bodyid[joint]].reshape(3, 3) @ alignment, data.xanchor[joint])


def _orient_flange(frames: np.ndarray, name: str) -> np.ndarray:
    """Return the last of `frames` with z out of the arm. In ROS-Industrial's `flange`, that axis is x."""
    flange, last_axis = frames[-1], frames[-2, :3, 2]
    if abs(flange[:3, 0] @ last_axis) > 1 - _AXIS_TOLERANCE:
        flange = flange[:, [1, 2, 0, 3]]
    is_inward = flange[:3, 2] @ (flange[:3, 3] - frames[-3, :3, 3]) < -_AXIS_TOLERANCE
    if is_inward or abs(flange[:3, 2] @ last_axis) < 1 - _AXIS_TOLERANCE:
        raise InputError(
            f"the z axis of the flange {name!r} must point out of the arm, along the last joint's axis"
        )
    return flange


def _read_mjcf_meshes(model: mujoco.MjModel, data: mujoco.MjData, body: int, path: Path) -> Iterator[Trimesh]:
    for geom in np.flatnonzero(model.geom_bodyid == body):
        pose = _compose_pose(data.geom_xmat[geom], data.geom_xpos[geom])
        yield mjcf.create_geom_mesh(model, int(geom), path).apply_transform(pose)


def _read_urdf_meshes(
    robot: ElementTree.Element, data: mujoco.MjData, body: int, geometry: Geometry, path: Path
) -> Iterator[Trimesh]:
    for link in (link for link in robot.findall("link") if link.get("name") == data.body(body).name):
        for element in link.findall(geometry) or link.findall("visual") or link.findall("collision"):
            part = urdf.read_geometry(element, path.parent)
            urdf.apply_material(part, element.find("material"), robot, path.parent)
            pose = _compose_pose(data.xmat[body], data.xpos[body]) @ urdf.parse_origin(element)
            yield from (mesh.apply_transform(pose) for mesh in part.meshes)


def _compose_pose(rotation: np.ndarray, position: np.ndarray) -> np.ndarray:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = np.reshape(rotation, (3, 3)), position
    return pose
