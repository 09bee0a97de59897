"""The physics engine. Like CoppeliaSim's, it keeps its own copy of each body until that is reset."""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import Shape
from pushgrasp.sim.pybullet.shapes import create_body
from pushgrasp.sim.pybullet.simulator import pybullet
from standin.graph import CRANK, JOINT, SHAPE, VELOCITY_CONTROL, compute_linkage_positions, create_transform


class Engine:
    def __init__(self, temporary_directory: Path):
        pybullet.connect(pybullet.DIRECT)
        self.temporary_directory, self.stale, self.contacts = temporary_directory, set(), []

    def start(self, nodes, time_step):
        pybullet.resetSimulation()
        pybullet.setGravity(0, 0, -9.81)
        pybullet.setPhysicsEngineParameter(
            fixedTimeStep=time_step,
            numSolverIterations=100,
            enableFileCaching=0,
            deterministicOverlappingPairs=1,
        )
        self.bodies, self.links, self.owners, self.stale, self.contacts = {}, {}, {}, set(), []
        joints = [node for node in nodes if node.kind == JOINT]
        if joints:
            self._add_robot(joints[0].get_ancestors()[-1], nodes)

    def remove(self, node):
        if node in self.bodies:
            pybullet.removeBody(self.bodies.pop(node)[0])

    def get_velocity(self, node):
        return (
            pybullet.getBaseVelocity(self.bodies[node][0]) if node in self.bodies else ((0, 0, 0), (0, 0, 0))
        )

    def step(self, nodes, passes):
        for node in nodes:
            if node.kind == SHAPE and node.parent is None and node.properties["respondable"]:
                self._update_body(node)
        joints = {node: link for node, link in self.links.items() if node.kind == JOINT}
        if self.stale & joints.keys():
            self._check_loops()
        for node in self.stale & joints.keys():
            pybullet.resetJointState(self.robot, joints[node], node.position)
        self.stale.clear()
        for _ in range(passes):
            self._drive_motors(joints)
            pybullet.stepSimulation()
        for node, link in joints.items():
            position = pybullet.getJointState(self.robot, link)[0]
            node.position = _wrap_angle(position) if node.properties["cyclic"] else position
        if joints:
            for alias, position in compute_linkage_positions(
                self.gripper, self.linkage["leftJoint0"].position
            ).items():
                if self.linkage[alias] not in joints:
                    self.linkage[alias].position = position
        for node, (body, centroid) in self.bodies.items():
            position, quaternion = pybullet.getBasePositionAndOrientation(body)
            node.local = np.eye(4)
            node.local[:3, :3] = np.reshape(pybullet.getMatrixFromQuaternion(quaternion), (3, 3))
            node.local[:3, 3] = position - node.local[:3, :3] @ centroid
        self.contacts = [
            (self.owners[point[1], point[3]], self.owners[point[2], point[4]], point[5], point[7], point[9])
            for point in pybullet.getContactPoints()
        ]

    def _check_loops(self):
        """The real engine would close an inconsistent linkage in one step, and launch nearby objects."""
        for alias, position in compute_linkage_positions(
            self.gripper, self.linkage["leftJoint0"].position
        ).items():
            if not np.allclose(self.linkage[alias].position, position, atol=0.01):
                raise ValueError(f"the RG2's linkage is inconsistent at {alias}")

    def _drive_motors(self, joints):
        speeds, forces = [], []
        for node, link in joints.items():
            settings, position, lever = node.properties, pybullet.getJointState(self.robot, link)[0], 1.0
            gearing = 1.0
            if node in self.linkage.values():
                # The motor acts between the two fingers, and so turns both cranks.
                settings = self.linkage["openCloseJoint"].properties
                lever = CRANK * np.cos(self.gripper.half_open + position)
                position, gearing = (
                    compute_linkage_positions(self.gripper, position)["openCloseJoint"],
                    2 * lever,
                )
                lever *= node.travel is not None
            error = settings["targetPos"] - position
            error, limit = _wrap_angle(error) if settings["cyclic"] else error, settings["maxVelAccelJerk"][0]
            servo = min(max(settings["bullet.posPid"][0] * error / 0.005, -limit), limit)
            speed = settings["targetVel"] if settings["dynCtrlMode"] == VELOCITY_CONTROL else servo
            speeds.append(speed / gearing)
            forces.append(settings["targetForce"] * lever)
        if joints:
            pybullet.setJointMotorControlArray(
                self.robot,
                list(joints.values()),
                pybullet.VELOCITY_CONTROL,
                targetVelocities=speeds,
                forces=forces,
            )

    def _update_body(self, node):
        if node not in self.bodies:
            shape = Shape(node.alias, node.parts, "box" if node.is_box else None)
            body = Body(shape, np.zeros(7), mass=node.mass, friction=node.properties["bullet.frictionOld"])
            identifier = create_body(pybullet, body, self.temporary_directory, visible=False)
            pybullet.changeDynamics(
                identifier, -1, activationState=pybullet.ACTIVATION_STATE_DISABLE_SLEEPING
            )
            if not node.properties["dynamic"]:
                pybullet.changeDynamics(identifier, -1, mass=0)
            self.bodies[node], self.owners[identifier, -1] = (identifier, shape.centroid), node.handle
        elif node not in self.stale:
            return
        identifier, centroid = self.bodies[node]
        quaternion = Rotation.from_matrix(node.local[:3, :3]).as_quat()
        pybullet.resetBasePositionAndOrientation(identifier, (node.local @ (*centroid, 1))[:3], quaternion)
        pybullet.resetBaseVelocity(identifier, (0, 0, 0), (0, 0, 0))

    def _add_robot(self, root, nodes):
        self.gripper = next(node for node in nodes if node.alias == "RG2")
        self.linkage = {
            node.alias: node for node in nodes if node.kind == JOINT and self.gripper in node.get_ancestors()
        }
        # Only the joints that carry a finger are simulated. Gears replace the loops, and the rest follow.
        solids = [
            node for node in nodes if root in node.get_ancestors()[1:] and node.properties.get("respondable")
        ]
        finger_joints = {
            ancestor for solid in solids for ancestor in solid.get_ancestors() if ancestor.kind == JOINT
        }
        moving = [node for node in nodes if node in solids or node in finger_joints]
        elements = [f'<link name="base">{_format_inertial(1, 1)}</link>']
        for node in moving:
            parent = next((ancestor for ancestor in node.get_ancestors()[1:] if ancestor in moving), None)
            origin = (
                np.linalg.inv(parent.get_child_frame() if parent else create_transform())
                @ node.get_world_pose()
            )
            angles = Rotation.from_matrix(origin[:3, :3]).as_euler("xyz", suppress_warnings=True)
            kind = "fixed" if node.kind == SHAPE else "continuous" if node.travel is None else "revolute"
            low, high = node.travel if kind == "revolute" else (0, 0)
            body = (
                _format_inertial(0.05, 1e-3)
                if self.gripper in node.get_ancestors()
                else _format_inertial(1.5, 0.05)
            )
            if node.kind == SHAPE:
                size = _format_numbers(np.ptp(node.parts[0], axis=0))
                body += f'<collision><geometry><box size="{size}"/></geometry></collision>'
            elements.append(
                f'<link name="{node.handle}">{body}</link><joint name="{node.handle}" type="{kind}">'
                f'<parent link="{parent.handle if parent else "base"}"/><child link="{node.handle}"/>'
                f'<origin xyz="{_format_numbers(origin[:3, 3])}" rpy="{_format_numbers(angles)}"/>'
                '<axis xyz="0 0 1"/>'
                f'<limit lower="{low}" upper="{high}" effort="1000" velocity="100"/></joint>'
            )
        path = self.temporary_directory / "robot.urdf"
        path.write_text(f'<robot name="robot">{"".join(elements)}</robot>')
        self.robot = pybullet.loadURDF(
            str(path), useFixedBase=True, flags=pybullet.URDF_USE_INERTIA_FROM_FILE
        )
        for link in range(len(moving)):
            handle = int(pybullet.getJointInfo(self.robot, link)[1])
            node = next(node for node in moving if node.handle == handle)
            self.links[node], self.owners[self.robot, link] = link, handle
            if node.kind == SHAPE:
                friction = node.properties["bullet.frictionOld"]
                pybullet.changeDynamics(self.robot, link, lateralFriction=friction, spinningFriction=0.004)
        for first, second, ratio in (
            ("leftJoint0", "rightJoint0", -1),
            ("leftJoint0", "leftJoint1", 1),
            ("rightJoint0", "rightJoint1", 1),
        ):
            pair = self.robot, self.links[self.linkage[first]], self.robot, self.links[self.linkage[second]]
            gear = pybullet.createConstraint(*pair, pybullet.JOINT_GEAR, (0, 0, 1), (0, 0, 0), (0, 0, 0))
            pybullet.changeConstraint(gear, gearRatio=ratio, erp=0.8, maxForce=1000)
        self.stale.update(moving)


def _wrap_angle(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _format_numbers(values):
    return " ".join(f"{value:.12f}" for value in values)


def _format_inertial(mass, inertia):
    moments = f'ixx="{inertia}" iyy="{inertia}" izz="{inertia}" ixy="0" ixz="0" iyz="0"'
    return f'<inertial><mass value="{mass}"/><inertia {moments}/></inertial>'
