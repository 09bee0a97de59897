"""Blocks and cells that the tests of scenes and environments share."""

from dataclasses import replace

import numpy as np

from pushgrasp import load_cell
from pushgrasp.core.cell import Fixture, create_bin_walls
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.shapes import BLOCKS

WALLS = create_bin_walls((0.3, -0.15), (0.7, 0.15), 0.1)
BEAM = Fixture((0.48, -0.6, 1.05), (0.52, 0.6, 1.09))
CEILING = Fixture((-1, -1, 1.5), (1, 1, 1.55))


def create_block(shape_name, x, y=0.0, z=0.025, **fields):
    return Body(BLOCKS[shape_name], np.array([x, y, z, 0, 0, 0, 1]), **fields)


def create_cell(*fixtures):
    return replace(load_cell("table"), fixtures=fixtures)


def create_bin_floor(height):
    return Fixture((0.3, -0.15, 0), (0.7, 0.15, height))
