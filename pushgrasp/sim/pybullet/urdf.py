"""The robot as URDF: six revolute joints, then the two fingers' prismatic joints."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from pushgrasp.control.solids import Solid
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.kinematics import MAX_JOINT_SPEED, MAX_TORQUES, Kinematics
from pushgrasp.sim.robot_model import build_robot_links


def build_robot_urdf(gripper: Gripper, kinematics: Kinematics, visible: bool) -> str:
    """Return the URDF text. Without `visible`, it omits the visual geometry, and loads faster."""
    links, elements = build_robot_links(gripper, kinematics), []
    for index, link in enumerate(links):
        frame, inertia = link.dh_frame, link.inertia
        colliding = [solid for solid in link.solids if solid.collides]
        elements.append(
            f'<link name="link{index}"><inertial>{_format_origin(frame, link.center_of_mass)}'
            f'<mass value="{link.mass}"/>'
            f'<inertia ixx="{inertia}" iyy="{inertia}" izz="{inertia}" ixy="0" ixz="0" iyz="0"/></inertial>'
            + "".join(f"<collision>{_format_geometry(solid, frame)}</collision>" for solid in colliding)
            + "".join(_format_visual(solid, frame) for solid in link.solids if visible)
            + "</link>"
        )
    for index, torque in enumerate(MAX_TORQUES):
        limit = f'lower="-12.6" upper="12.6" effort="{torque}" velocity="{MAX_JOINT_SPEED}"'
        elements.append(_format_joint(index, index + 1, "continuous", links[index].dh_frame, "0 0 1", limit))
    for index, axis in ((7, "1 0 0"), (8, "-1 0 0")):
        limit = f'lower="0" upper="{gripper.opening / 2}" effort="{gripper.force}" velocity="1"'
        elements.append(_format_joint(6, index, "prismatic", np.eye(4), axis, limit))
    return '<robot name="arm">\n' + "\n".join(elements) + "\n</robot>\n"


def _format_numbers(values: ArrayLike) -> str:
    return " ".join(f"{value:.12f}" for value in np.ravel(values))


def _format_origin(
    frame: np.ndarray, point: ArrayLike = (0, 0, 0), rotation_vector: ArrayLike = (0, 0, 0)
) -> str:
    rotation = Rotation.from_matrix(frame[:3, :3]) * Rotation.from_rotvec(rotation_vector)
    angles = rotation.as_euler("xyz", suppress_warnings=True)
    position = frame[:3, :3] @ point + frame[:3, 3]
    return f'<origin xyz="{_format_numbers(position)}" rpy="{_format_numbers(angles)}"/>'


def _format_geometry(solid: Solid, frame: np.ndarray) -> str:
    size = np.asarray(solid.size)
    if solid.axis is None:
        return (
            f'{_format_origin(frame, solid.center)}<geometry><box size="{_format_numbers(size)}"/></geometry>'
        )
    z_onto_axis = np.cross((0, 0, 1), np.eye(3)[solid.axis]) * np.pi / 2
    cylinder = f'<cylinder radius="{size[solid.axis - 1] / 2}" length="{size[solid.axis]}"/>'
    return f"{_format_origin(frame, solid.center, z_onto_axis)}<geometry>{cylinder}</geometry>"


def _format_visual(solid: Solid, frame: np.ndarray) -> str:
    color = f'<color rgba="{_format_numbers(np.divide(solid.color, 255))} 1"/>'
    return (
        f'<visual>{_format_geometry(solid, frame)}<material name="{solid.color}">{color}</material></visual>'
    )


def _format_joint(parent: int, child: int, kind: str, frame: np.ndarray, axis: str, limit: str) -> str:
    return (
        f'<joint name="joint{child}" type="{kind}"><parent link="link{parent}"/><child link="link{child}"/>'
        f'{_format_origin(frame)}<axis xyz="{axis}"/><limit {limit}/></joint>'
    )
