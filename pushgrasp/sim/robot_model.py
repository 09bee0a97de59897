"""The robot's links and meshes, from which every engine's model and the animations are built."""

import functools
import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pushgrasp.control.solids import ALUMINUM, FINGER_SIDES, Solid, build_arm_solids, build_gripper_solids
from pushgrasp.core.arms import SerialArm
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.kinematics import Kinematics, SerialKinematics
from pushgrasp.scenes.shapes import (
    VisualMesh,
    compute_arc_points,
    compute_box_corners,
    compute_hull_triangles,
    extrude_outline,
)
from pushgrasp.scenes.visual_meshes import build_visual_mesh
from pushgrasp.sim.rendering import TriangleScene
from pushgrasp.sim.texturing import MeshInstance

FINGER_MASS, GRIPPER_MASS = 0.1, 0.58
_ROTOR_INERTIA = 0.05
"""The inertia added to each link for its geared motor, in kg·m². It also conditions the solver."""
_LINK_MESH_ID = -2
"""The object id of a link's mesh in an image. Everything else that is not an object has -1."""


@dataclass(frozen=True, eq=False)
class Link:
    """A link in the engines' convention: its frame is at its parent joint, and rotates about its own z."""

    dh_frame: np.ndarray
    """The (4, 4) pose, in the link's frame, of the DH frame that holds its solids and its child joint."""
    solids: list[Solid]
    mass: float
    center_of_mass: np.ndarray
    """(3,) in the DH frame."""
    inertia: float
    """The moment of inertia about every axis, in kg·m²."""
    side: int
    """+1 or -1 for a finger, and 0 for any other link."""


def build_robot_links(gripper: Gripper, kinematics: Kinematics) -> list[Link]:
    """Return the base, the revolute links, and the two fingers, which slide in the last link's frame.

    Engines collide only the gripper's solids; `sim.arm` checks the arm's geometrically.
    """
    arm, count = kinematics.model, kinematics.model.joint_count
    solids, home = (
        build_arm_solids(arm) + build_gripper_solids(gripper),
        kinematics.compute_link_frames(np.zeros(count)),
    )
    frames = [home[0], *(np.linalg.inv(home[:-1]) @ home[1:])]
    masses = [1.0, *arm.masses[:-1], arm.masses[-1] + GRIPPER_MASS, FINGER_MASS, FINGER_MASS]
    groups = [(index, 0) for index in range(count + 1)] + [(count, side) for side in FINGER_SIDES]
    links = []
    for (index, side), mass in zip(groups, masses, strict=True):
        link_solids = [solid for solid in solids if (solid.link % (count + 1), solid.side) == (index, side)]
        center = np.array([solid.center for solid in link_solids] or [(0.0, 0.0, 0.0)]).mean(axis=0)
        inertia = 1e-4 if side else _ROTOR_INERTIA + float(mass * center @ center) / 3
        links.append(Link(frames[index], link_solids, mass, center, inertia, side))
    return links


class RobotAppearance:
    """The visible surface of a cell's arm and gripper. An arm from a model file has that file's meshes."""

    def __init__(self, cell: Cell) -> None:
        self._kinematics = kinematics = Kinematics.from_cell(cell)
        self._meshes = _load_link_meshes(cell.arm, cell.arm.path) if isinstance(cell.arm, SerialArm) else {}
        solids = ([] if self._meshes else build_arm_solids(kinematics.model)) + build_gripper_solids(
            cell.gripper
        )
        self._parts = [
            (solid.link, solid.side, TriangleScene.from_triangles(_triangulate_solid(solid), solid.color))
            for solid in solids
        ]
        for link, mesh in self._meshes.items():
            # A mesh replaces the triangles that have its id, so the hull only casts the shadow.
            hull = compute_hull_triangles(mesh.vertices[:: len(mesh.vertices) // 200 + 1].astype(float))
            self._parts.append((link, 0, TriangleScene.from_triangles(hull, ALUMINUM, _LINK_MESH_ID)))

    def build_surfaces(self, joints: np.ndarray, opening: float) -> TriangleScene:
        """Return the world-frame mesh at `joints`, with the pads `opening` meters apart."""
        frames, groups = self._kinematics.compute_link_frames(joints), []
        for link, side, part in self._parts:
            triangles = (part.triangles + np.array([side * opening / 2, 0, 0])) @ frames[link, :3, :3].T
            groups.append(replace(part, triangles=triangles + frames[link, :3, 3]))
        instances = tuple(
            MeshInstance(mesh, frames[link, :3, :3].copy(), frames[link, :3, 3], _LINK_MESH_ID, None)
            for link, mesh in self._meshes.items()
        )
        return replace(TriangleScene.concatenate(groups), meshes=instances)


@functools.lru_cache(maxsize=1)
def _load_link_meshes(arm: SerialArm, filename: str) -> dict[int, VisualMesh]:
    """Return the mesh of each link in its frame, or none if the arm's file is missing or has changed."""
    from pushgrasp.sim.arm_files import read_arm_file

    path, frames = Path(filename), SerialKinematics(arm, 0.0).compute_link_frames(np.zeros(arm.joint_count))
    try:
        content = read_arm_file(path, arm.flange, "visual")
        # The file's frames lack the cell's base_height.
        offsets = frames[:, :3, 3] - content.frames[:, :3, 3] if len(frames) == len(content.frames) else None
        if offsets is None or np.ptp(offsets, axis=0).max() > 1e-4:
            raise InputError(f"{path}: the joints differ from those that the cell stores")
    except InputError as error:
        logging.getLogger("pushgrasp").warning("%s; images show the arm's collision geometry", error)
        return {}
    frames[:, :3, 3] -= offsets
    return {
        link: build_visual_mesh(
            [mesh.apply_transform(np.linalg.inv(frames[link])) for mesh in meshes], np.zeros(3), path
        )
        for link, meshes in content.meshes.items()
    }


def _triangulate_solid(solid: Solid) -> np.ndarray:
    size = np.asarray(solid.size)
    if solid.axis is None:
        return compute_hull_triangles(compute_box_corners(size) + solid.center)
    ring = compute_arc_points(size[solid.axis - 1] / 2, np.arange(0, 360, 15))
    return compute_hull_triangles(extrude_outline(ring, solid.axis, size[solid.axis]) + solid.center)
