"""Rendered RGB-D frames with known geometry, and a policy with a known action."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pushgrasp.agents.policy import Decision, Policy
from pushgrasp.core.action import Action
from pushgrasp.core.camera import Camera
from pushgrasp.core.pose import VERTICAL_APPROACH
from pushgrasp.scenes.scene import Body, Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.rendering import TriangleScene, render_frame

TARGET_XY = np.array([0.52, 0.03])
OBLIQUE = Camera.looking_at((0.9, 0.1, 0.6), (0.5, 0, 0), (0, 0, 1), focal=615)
OVERHEAD = Camera.looking_at((*TARGET_XY, 0.6), (*TARGET_XY, 0), (0, 1, 0), focal=615)
RED, BLUE, GRAY = (220, 40, 40), (45, 130, 235), (150, 150, 150)


class TargetCenterPolicy(Policy):
    """Acts 20 mm above the table at the target's centroid."""

    def __init__(self, primitive="grasp", approach=VERTICAL_APPROACH):
        self.primitive, self.approach = primitive, approach

    def reset(self, seed=0):
        pass

    def decide(self, observation):
        x, y = observation.target_centre
        end = (x + 0.1, y, 0.02) if self.primitive == "push" else None
        return Decision(Action(self.primitive, (x, y, 0.02), 0.0, end, approach=self.approach))


def create_box(offset=(0, 0), size=(0.05, 0.05, 0.05), color=RED, bottom=0.0, rotation=(0, 0, 0)):
    """Return a box at `offset` from `TARGET_XY`, rotated about its center by the vector `rotation`."""
    position = (*(TARGET_XY + offset), bottom + size[2] / 2)
    pose = np.array([*position, *Rotation.from_rotvec(rotation).as_quat()])
    return Body(BLOCKS["cube"], pose, tuple(np.divide(size, 0.05)), color)


def render_bodies(*bodies, camera=OBLIQUE):
    """Return a frame of `bodies`; the default is a red target and a blue cube."""
    bodies = bodies or (create_box(), create_box((-0.1, -0.13), color=BLUE))
    return render_frame(TriangleScene.from_scene(Scene("test", bodies)), camera)


def render_full_bin(camera=OVERHEAD, max_tilt=0.3):
    """Return a bin whose floor is covered by boxes up to 0.1 m high, with a bar on top as body 0."""
    rng = np.random.default_rng(0)
    contents = [
        create_box(
            0.06 * (np.array(index) - 3),
            (0.07, 0.07, 0.1 - rng.uniform(0, 0.2 * max_tilt)),
            tuple(rng.integers(30, 230, 3).tolist()),
            rotation=rng.uniform(-max_tilt, max_tilt, 3),
        )
        for index in np.ndindex(7, 7)
    ]
    walls = [create_box((sign * 0.205, 0), (0.01, 0.42, 0.22), GRAY) for sign in (1, -1)]
    walls += [create_box((0, sign * 0.205), (0.42, 0.01, 0.22), GRAY) for sign in (1, -1)]
    return render_bodies(create_box(size=(0.09, 0.03, 0.04), bottom=0.11), *contents, *walls, camera=camera)


def transform_world(frame, transform):
    """Return `frame` in the world frame to which the (4, 4) `transform` maps its own."""
    pose = transform @ frame.camera.world_from_camera
    return replace(frame, camera=replace(frame.camera, world_from_camera=pose))


def create_transform(translation=(0, 0, 0), rotation=(0, 0, 0)):
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = Rotation.from_rotvec(rotation).as_matrix(), translation
    return transform
