"""The functions of `sim` that pushgrasp calls, with the manual's signatures as checked annotations."""

import itertools
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.spatial.transform import Rotation

from pushgrasp.scenes.shapes import compute_box_corners
from standin import graph, vision
from standin.graph import JOINT, SCRIPT, SENSOR, SHAPE, Node

WORLD, ALL, SCENE, APP, MODEL_FLAG = -1, -2, -12, -13, 8388608
STOPPED, PAUSED, RUNNING, STOPPING = 0, 8, 17, 22
CONSTANTS = {
    "handle_world": WORLD,
    "handle_all": ALL,
    "handle_scene": SCENE,
    "handle_app": APP,
    "handleflag_model": MODEL_FLAG,
    "sceneobject_shape": SHAPE,
    "sceneobject_joint": JOINT,
    "sceneobject_script": SCRIPT,
    "simulation_stopped": STOPPED,
    "simulation_paused": PAUSED,
    "primitiveshape_cuboid": 3,
    "joint_spherical": graph.SPHERICAL,
    "physics_bullet": 0,
    "jointmode_dynamic": 5,
    "jointdynctrl_velocity": graph.VELOCITY_CONTROL,
    "jointdynctrl_position": graph.POSITION_CONTROL,
}
SCENE_PROPERTIES = {
    "timeStep": 0.05,
    "dynamicsStepSize": 0.005,
    "dynamicsEngine": [0, 0],
    "stepsPerRendering": 1,
    "realtimeSimulation": False,
    "removeNewObjectsAtEnd": True,
}
RESOURCES = "/opt/coppeliaSim"


def define_float_list(count):
    return Annotated[
        list[Annotated[float, Field(allow_inf_nan=False)]], Field(min_length=count, max_length=count)
    ]


class Api:
    """The server exposes the methods with camelCase names."""

    def __init__(self, engine, stroke):
        self._engine, self._handles = engine, itertools.count(250)
        self._signs = itertools.cycle((1, 1, -1))
        self._models = {
            f"{RESOURCES}/models/robots/non-mobile/UR5.ttm": graph.create_ur5,
            f"{RESOURCES}/models/components/grippers/RG2.ttm": lambda: graph.create_rg2(stroke),
        }
        self._state, self._stepping, self._hidden_scenes = STOPPED, False, []
        self._create_scene()
        self._get_node(min(self._nodes)).alias = "UsersOwn"

    def getSimulationState(self):
        state = self._state
        if state == STOPPING:
            self._finish_stopping()
        return state

    def setStepping(self, enable: bool):
        self._stepping = enable
        return 0

    def startSimulation(self):
        if self._state != STOPPED:
            return
        self._require(self._stepping, "the stand-in runs only when stepped, and stepping is off")
        self._state = RUNNING
        self._initial = {
            node: (node.local, node.position, dict(node.properties)) for node in self._nodes.values()
        }
        self._engine.start(list(self._nodes.values()), self._scene["dynamicsStepSize"])

    def stopSimulation(self, wait: bool = False):
        self._stepping = False
        if self._state != STOPPED:
            self._state = STOPPING

    def step(self):
        if self._state != RUNNING:
            return
        for script in (node for node in self._nodes.values() if node.kind == SCRIPT):
            for joint in self.getObjectsInTree(script.parent.handle, JOINT):
                self._get_node(joint).properties |= {"targetPos": 1.0, "targetVel": 0.05}
        self._engine.step(
            self._nodes.values(), round(self._scene["timeStep"] / self._scene["dynamicsStepSize"])
        )

    def loadScene(self, filename: str):
        self._require(self._state == STOPPED, "simulation is not stopped")
        self._require(filename in ("", "@keepCurrent"), "file not found")
        if filename:
            self._hidden_scenes.append((self._nodes, self._scene))
        self._create_scene()

    def closeScene(self):
        self._require(self._state == STOPPED, "simulation is not stopped")
        if self._hidden_scenes:
            self._nodes, self._scene = self._hidden_scenes.pop()
        else:
            self._create_scene()
        return len(self._hidden_scenes)

    def loadModel(self, filename: str):
        self._require(filename in self._models, "file not found")
        return self._add_nodes(*self._models[filename]())

    def getObject(self, path: str, options: dict = {}):  # noqa: B006
        self._require(set(options) <= {"proxy", "noError", "index"}, "invalid option")
        self._require(path.startswith("./" if "proxy" in options else "/"), "invalid path")
        tree = self.getObjectsInTree(options.get("proxy", SCENE))
        matches = [handle for handle in tree if self._get_node(handle).alias == path.lstrip("./")][
            options.get("index", 0) :
        ]
        self._require(matches or options.get("noError"), "object does not exist")
        return matches[0] if matches else -1

    def getObjectsInTree(self, base: int, kind: int = ALL, options: int = 0):
        self._require(options == 0, "the stand-in has no such option")
        nodes = [
            node
            for node in self._nodes.values()
            if base == SCENE or self._get_node(base) in node.get_ancestors()
        ]
        return [
            node.handle
            for node in sorted(nodes, key=lambda node: len(node.get_ancestors()))
            if kind in (ALL, node.kind)
        ]

    def getObjectAlias(self, handle: int, options: int = -1):
        return self._get_node(handle).alias

    def setObjectAlias(self, handle: int, alias: str):
        self._get_node(handle).alias = alias

    def removeObjects(self, handles: list[int], delayed: bool = False):
        for node in [self._get_node(handle) for handle in handles]:
            del self._nodes[node.handle]
            if self._state != STOPPED:
                self._engine.remove(node)

    def getObjectPose(self, handle: int, relative_to: int = WORLD):
        matrix = np.linalg.inv(self._get_frame(relative_to)) @ self._get_node(handle).get_world_pose()
        return [*matrix[:3, 3].tolist(), *Rotation.from_matrix(matrix[:3, :3]).as_quat().tolist()]

    def getObjectPosition(self, handle: int, relative_to: int = WORLD):
        return np.linalg.solve(self._get_frame(relative_to), self._get_node(handle).get_world_pose()[:, 3])[
            :3
        ].tolist()

    def setObjectPose(self, handle: int, pose: define_float_list(7), relative_to: int = WORLD):
        matrix = graph.create_transform(pose[:3], Rotation.from_quat(pose[3:]).as_rotvec())
        self._get_node(handle).set_world_pose(self._get_frame(relative_to) @ matrix)
        self.resetDynamicObject(handle | MODEL_FLAG)

    def setObjectParent(self, handle: int, parent: int, keep_in_place: bool):
        node, pose = self._get_node(handle), self._get_node(handle).get_world_pose()
        node.parent = self._get_node(parent)
        if keep_in_place:
            node.set_world_pose(pose)

    def resetDynamicObject(self, handle: int):
        handles = self.getObjectsInTree(handle - MODEL_FLAG) if handle & MODEL_FLAG else [handle]
        self._engine.stale.update(map(self._get_node, handles))

    def createPrimitiveShape(self, kind: int, sizes: define_float_list(3), options: int = 0):
        self._require(kind == CONSTANTS["primitiveshape_cuboid"], "the stand-in has only cuboids")
        return self._add_nodes(Node(SHAPE, "Cuboid", parts=(compute_box_corners(sizes),), is_box=True))

    def createShape(self, options: int, shading_angle: float, vertices: list[float], indices: list[int]):
        points = np.reshape(vertices, (-1, 3))
        self._require(np.linalg.det(points[np.reshape(indices, (-1, 3))]).sum() > 0, "the mesh is inside out")
        return self._add_nodes(Node(SHAPE, "Shape", parts=(points,)))

    def groupShapes(self, handles: Annotated[list[int], Field(min_length=2)], merge: bool = False):
        """The manual promises no particular frame, so the result gets an arbitrary one."""
        self._require(not merge, "a merged shape is not convex")
        shapes, group_frame = (
            [self._get_node(handle, SHAPE) for handle in handles],
            graph.create_transform((0.01, 0.02, 0), (0.3, 0, 1)),
        )
        motions = [(np.linalg.inv(group_frame) @ shape.get_world_pose(), shape) for shape in shapes]
        shapes[-1].parts = tuple(
            part @ transform[:3, :3].T + transform[:3, 3]
            for transform, shape in motions
            for part in shape.parts
        )
        shapes[-1].set_world_pose(group_frame)
        self.removeObjects(handles[:-1])
        return handles[-1]

    def getShapeMesh(self, handle: int):
        corners = vision.triangulate_shape(self._get_node(handle, SHAPE)).ravel().tolist()
        return corners, list(range(len(corners) // 3)), [0.0] * len(corners)

    def computeMassAndInertia(self, handle: int, density: float):
        shape = self._get_node(handle, SHAPE)
        shape.mass = density * np.linalg.det(vision.triangulate_shape(shape)).sum() / 6
        return 1

    def setShapeMass(self, handle: int, mass: float):
        self._get_node(handle, SHAPE).mass = mass

    def getVelocity(self, handle: int):
        return tuple(map(list, self._engine.get_velocity(self._get_node(handle, SHAPE))))

    def getContactInfo(self, dynamic_pass: int, handle: int, index: int):
        self._require(dynamic_pass in (ALL, 0), "the stand-in keeps one pass")
        contacts = [contact for contact in self._engine.contacts if handle in (ALL, *contact[:2])]
        if index >= len(contacts):
            return [], [], [], []
        *pair, point, normal, force = contacts[index]
        sign = 1 if pair[1] != handle else -1
        return (
            pair[::sign],
            list(point),
            [sign * force * value for value in normal],
            [sign * value for value in normal],
        )

    def getJointType(self, handle: int):
        return self._get_node(handle, JOINT).joint_type

    def getObjectChildPose(self, handle: int):
        node = self._get_node(handle)
        motion = np.linalg.inv(node.get_world_pose()) @ node.get_child_frame()
        # Nothing is promised about a quaternion's sign.
        return [
            *motion[:3, 3].tolist(),
            *(next(self._signs) * Rotation.from_matrix(motion[:3, :3]).as_quat()).tolist(),
        ]

    def setObjectChildPose(self, handle: int, pose: define_float_list(7)):
        if (node := self._get_node(handle)).joint_type == graph.SPHERICAL:
            node.position = tuple(Rotation.from_quat(pose[3:]).as_quat(canonical=True))

    def getJointPosition(self, handle: int):
        return float(self._get_scalar_joint(handle).position)

    def setJointPosition(self, handle: int, position: float):
        self._get_scalar_joint(handle).position = position

    def setJointTargetPosition(self, handle: int, position: float):
        self._get_scalar_joint(handle).properties["targetPos"] = position

    def setJointTargetVelocity(self, handle: int, velocity: float):
        self._get_scalar_joint(handle).properties["targetVel"] = velocity

    def setJointTargetForce(self, handle: int, force: float):
        self._get_node(handle, JOINT).properties["targetForce"] = force

    def createVisionSensor(
        self, options: int, integers: Annotated[list[int], Field(min_length=4)], reals: define_float_list(11)
    ):
        self._require(options & 3 == 3, "the stand-in has only explicitly handled sensors in perspective")
        sensor = Node(SENSOR, "visionSensor")
        sensor.resolution, sensor.lens = integers[:2], reals[:3]
        sensor.color, sensor.depth = (
            np.zeros((*integers[1::-1], 3), np.uint8),
            np.zeros(integers[1::-1], "<f4"),
        )
        return self._add_nodes(sensor)

    def handleVisionSensor(self, handle: int):
        sensor = self._get_node(handle, SENSOR)
        sensor.color, sensor.depth = vision.render_images(
            sensor, [node for node in self._nodes.values() if node.parts]
        )
        return 0, [0.0] * 15

    def getVisionSensorImg(self, handle: int):
        sensor = self._get_node(handle, SENSOR)
        return sensor.color.tobytes(), sensor.resolution

    def getVisionSensorDepth(self, handle: int, options: int = 0):
        sensor = self._get_node(handle, SENSOR)
        near, far, _ = sensor.lens
        return (
            sensor.depth if options & 1 else (sensor.depth - near) / (far - near)
        ).tobytes(), sensor.resolution

    def getStringProperty(self, target: int, name: str):
        return self._get_properties(target, name, str)[name]

    def getBoolProperty(self, target: int, name: str):
        return self._get_properties(target, name, bool)[name]

    def getFloatArrayProperty(self, target: int, name: str):
        return self._get_properties(target, name, list)[name]

    def setBoolProperty(self, target: int, name: str, value: bool):
        self._get_properties(target, name, bool)[name] = value

    def setIntProperty(self, target: int, name: str, value: int):
        self._get_properties(target, name, int)[name] = value

    def setFloatProperty(self, target: int, name: str, value: float):
        if target != SCENE or self._state == STOPPED:
            self._get_properties(target, name, float)[name] = value

    def setIntArrayProperty(self, target: int, name: str, value: list[int]):
        self._get_properties(target, name, list)[name] = value

    def setFloatArrayProperty(self, target: int, name: str, value: list[float]):
        self._get_properties(target, name, list)[name] = value

    def setColorProperty(self, target: int, name: str, value: define_float_list(3)):
        self._require(0 <= min(value) <= max(value) <= 1, "color components must be in [0, 1]")
        self._get_properties(target, name, list)[name] = value

    def _get_properties(self, target, name, kind):
        properties = {SCENE: self._scene, APP: {"resourcePath": RESOURCES}}.get(target) or self._get_node(
            target
        ).properties
        self._require(type(properties.get(name)) is kind, f"unknown property, or of another type: {name}")
        return properties

    def _finish_stopping(self):
        for node in list(self._nodes.values()):
            if node in self._initial:
                node.local, node.position, node.properties = self._initial[node]
            elif self._scene["removeNewObjectsAtEnd"]:
                del self._nodes[node.handle]
        self._state = STOPPED

    def _create_scene(self):
        self._nodes, self._scene = {}, dict(SCENE_PROPERTIES)
        self._add_nodes(*graph.create_floor())

    def _add_nodes(self, *nodes):
        for node in nodes:
            node.handle = next(self._handles)
            self._nodes[node.handle] = node
        return nodes[0].handle

    def _get_node(self, handle, kind=None):
        self._require(handle in self._nodes, "object does not exist")
        self._require(kind in (None, self._nodes[handle].kind), "object is of the wrong type")
        return self._nodes[handle]

    def _get_scalar_joint(self, handle):
        self._require(self.getJointType(handle) != graph.SPHERICAL, "joint is spherical.")
        return self._get_node(handle)

    def _get_frame(self, handle):
        return np.eye(4) if handle == WORLD else self._get_node(handle).get_child_frame()

    @staticmethod
    def _require(condition, message):
        if not condition:
            raise ValueError(message)
