"""Blocks and actions for the tests of simulated and real motion."""

import math

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.core.pose import compute_approach
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import BLOCKS


def create_block(size=(0.05, 0.05, 0.05), x=0.5, y=0.0, bottom=0.0, shape="cube", **options):
    """Return an axis-aligned block of the given `size`, whose lowest point is at the height `bottom`."""
    pose = np.array([x, y, bottom + size[2] / 2, 0, 0, 0, 1])
    return Body(BLOCKS[shape], pose, tuple(size / BLOCKS[shape].extent), **options)


def create_tilted_grasp(x, y, tilt, azimuth, primitive="grasp"):
    """Return a grasp for a 25 mm cube at (x, y) that advances toward `azimuth`. Angles are in degrees."""
    approach = tuple(compute_approach(tilt, math.radians(azimuth)))
    return Action(primitive, (x, y, 0.009), math.radians(azimuth + 90), opening=0.05, approach=approach)
