"""The scene graph, and a UR5 and an RG2 with the stock models' names, joint zeros and quirks."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.shapes import compute_box_corners

SHAPE, JOINT, DUMMY, SENSOR, FORCE_SENSOR, SCRIPT = 0, 1, 4, 9, 12, 17
REVOLUTE, PRISMATIC, SPHERICAL = 10, 11, 12
VELOCITY_CONTROL, POSITION_CONTROL = 4, 8
DEFAULTS = {
    SHAPE: {
        "dynamic": False,
        "respondable": False,
        "bullet.friction": 0.5,
        "bullet.frictionOld": 0.71,
        "applyColor.diffuse": [0.9, 0.9, 0.9],
        "applyColor.specular": [0.25, 0.25, 0.25],
    },
    JOINT: {
        "jointMode": 5,
        "dynCtrlMode": POSITION_CONTROL,
        "dynPosMode": 0,
        "cyclic": False,
        "bullet.posPid": [0.1, 0.0, 0.0],
        "maxVelAccelJerk": [1.5, 6.0, 6.0],
        "targetPos": 0.0,
        "targetVel": 0.0,
        "targetForce": 20.0,
    },
    SENSOR: {"renderMode": 0},
}
CRANK, CLOSED_ANGLE = 0.06, -0.05
"""Each finger swings out on a parallelogram with links this long, so it reaches less far when open."""


def create_transform(position=(0, 0, 0), rotation_vector=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(rotation_vector).as_matrix(), position
    return matrix


@dataclass(eq=False)
class Node:
    kind: int
    alias: str
    local: np.ndarray = field(default_factory=create_transform)
    parent: Node | None = None
    parts: tuple = ()
    """A shape's convex parts, in its own frame."""
    is_box: bool = False
    mass: float = 1.0
    joint_type: int = REVOLUTE
    travel: tuple | None = None
    """A joint's limits."""
    position: float | tuple = 0.0
    """A quaternion for a spherical joint."""
    handle: int = -1

    def __post_init__(self):
        self.properties = dict(DEFAULTS.get(self.kind, {}))

    def get_world_pose(self):
        return self.local if self.parent is None else self.parent.get_child_frame() @ self.local

    def get_child_frame(self):
        """Return the parent frame of the children, which includes a joint's motion."""
        motion = np.eye(4)
        if self.joint_type == SPHERICAL:
            motion[:3, :3] = Rotation.from_quat(self.position).as_matrix()
        elif self.joint_type == PRISMATIC:
            motion[2, 3] = self.position
        elif self.kind == JOINT:
            cos, sin = np.cos(self.position), np.sin(self.position)
            motion[:2, :2] = (cos, -sin), (sin, cos)
        return self.get_world_pose() @ motion

    def set_world_pose(self, pose):
        self.local = pose if self.parent is None else np.linalg.inv(self.parent.get_child_frame()) @ pose

    def get_ancestors(self):
        return [self] if self.parent is None else [self, *self.parent.get_ancestors()]


def _create_node(kind, alias, pose, parent, **fields):
    node = Node(kind, alias, parent=parent, **fields)
    node.set_world_pose(pose)
    return node


def _create_box(alias, center, size, parent, respondable=True):
    node = _create_node(
        SHAPE,
        alias,
        create_transform(center),
        parent,
        parts=(compute_box_corners(size),),
        is_box=True,
        mass=0.1,
    )
    node.properties |= {"dynamic": True, "respondable": respondable}
    return node


def create_floor():
    node = _create_box("Floor", (0, 0, -0.1), (5, 5, 0.2), None)
    node.properties["dynamic"] = False
    return [node]


def create_ur5(upper_arm=0.4251):
    """Return an arm that is upright at zero and off the origin, with lengths within 1 mm of a UR5's."""
    up, left, right = (0, 0, 0), (0, -np.pi / 2, 0), (0, np.pi / 2, 0)
    elbow = 0.104 + upper_arm
    wrist = elbow + 0.39215
    axes = [
        ((0, 0, 0.038), up),
        ((-0.0703, 0, 0.104), left),
        ((-0.0703, 0, elbow), right),
        ((-0.0703, 0, wrist), left),
        ((-0.11, 0, wrist + 0.0455), up),
        ((-0.0956, 0, wrist + 0.09475), left),
    ]
    nodes = [_create_box("UR5", (0, 0, 0.03), (0.1, 0.1, 0.02), None, respondable=False)]
    for point, rotation_vector in axes:
        nodes.append(_create_node(JOINT, "joint", create_transform(point, rotation_vector), nodes[-1]))
    nodes.append(
        _create_node(
            FORCE_SENSOR, "connection", create_transform((-0.19, 0, wrist + 0.09475), left), nodes[-1]
        )
    )
    nodes[0].local = create_transform((0.3, -0.2, 0.03))
    return [*nodes, Node(SCRIPT, "Script", parent=nodes[0])]


def create_rg2(stroke):
    """Return the stock tree of 13 joints. It closes along its y, and every joint's zero is half open."""
    base = Node(SHAPE, "RG2", parts=(compute_box_corners((0.02, 0.02, 0.002)),))
    closed_sine = np.sin(CLOSED_ANGLE)
    base.half_open, open_angle = (
        np.arcsin(closed_sine + fraction * stroke / 2 / CRANK) for fraction in (0.5, 1)
    )
    crank = CRANK * np.array([0, np.sin(base.half_open), np.cos(base.half_open)])
    nodes = [base, _create_box("upperBase", (0, 0, 0.06), (0.06, 0.075, 0.11), base)]

    def add_joint(alias, origin, rotation_vector, kind=REVOLUTE, parent=None, **fields):
        nodes.append(
            _create_node(
                JOINT,
                alias,
                create_transform(origin, rotation_vector),
                parent or nodes[-1],
                joint_type=kind,
                **fields,
            )
        )
        return nodes[-1]

    def add_link(alias, center, size=(0.004, 0.004, 0.004), respondable=False):
        nodes.append(_create_box(alias, center, size, nodes[-1], respondable))
        return nodes[-1]

    def add_dummy(alias):
        nodes.append(Node(DUMMY, alias, parent=nodes[-1]))

    for side, name in ((1, "left"), (-1, "right")):
        mirror, outward = np.array([1, side, 1]), (0, -side * np.pi / 2, 0)
        outer, inner = mirror * (0, 0.017, 0.1), mirror * (0, 0.008, 0.11)
        add_joint(
            f"{name}Joint0",
            outer,
            outward,
            parent=base,
            travel=np.array([CLOSED_ANGLE, open_angle]) - base.half_open,
        )
        add_link(f"{name}Link0", outer + mirror * crank / 2)
        add_joint(f"{name}Joint1", outer + mirror * crank, outward)
        finger = add_link(f"{name}Link1", mirror * (0, stroke / 4 + 0.007, 0.15), (0.018, 0.012, 0.048), True)
        nodes.append(Node(FORCE_SENSOR, f"{name}ForceSensor", parent=finger))
        add_link(f"{name}Touch", mirror * (0, stroke / 4 + 0.005, 0.19), (0.018, 0.01, 0.032), True)
        add_joint(f"{name}Joint2", inner, outward, parent=base)
        add_link(f"{name}Link2", inner + mirror * crank / 2)
        add_joint(f"{name}Joint3", inner + mirror * crank, outward, PRISMATIC)
        add_link(f"{name}AuxMass", inner + mirror * crank)
        add_joint(f"{name}Joint4", inner + mirror * crank, outward, SPHERICAL, position=(0, 0, 0, 1))
        add_dummy(f"{name}LoopDummyA")
    add_joint("openCloseJoint", (0, 0, 0.15), (-np.pi / 2, 0, 0), PRISMATIC, finger)
    add_dummy("openCloseLoopDummyA")
    add_joint("centerJoint0", (0, 0, 0.15), (0, 0, 0), PRISMATIC, base)
    add_link("centerAuxMass", (0, 0, 0.15))
    add_joint("centerJoint1", (0, 0, 0.15), (np.pi / 2, 0, 0), PRISMATIC)
    add_dummy("centerLoopDummyA")
    return [*nodes, Node(SCRIPT, "Script", parent=base)]


def compute_linkage_positions(gripper, swing):
    """Return the position of each RG2 joint, by alias, with the cranks rotated outward by `swing`."""
    lateral, axial = (
        CRANK * (part(gripper.half_open + swing) - part(gripper.half_open)) for part in (np.sin, np.cos)
    )
    finger = (swing, -swing, swing, 0.0, (0.0, 0.0, -np.sin(swing / 2), np.cos(swing / 2)))
    positions = {f"{side}Joint{i}": value for side in ("left", "right") for i, value in enumerate(finger)}
    return positions | {"openCloseJoint": 2 * lateral, "centerJoint0": axial, "centerJoint1": lateral}
