import math
from dataclasses import replace

import numpy as np
import pytest
from rendered_frames import (
    GRAY,
    OVERHEAD,
    TARGET_XY,
    create_box,
    create_transform,
    render_bodies,
    render_full_bin,
    transform_world,
)

from pushgrasp.core.camera import Camera
from pushgrasp.core.cell import Cell, Fixture, create_bin_walls
from pushgrasp.core.errors import InputError
from pushgrasp.perception.sensor import SensorModel
from pushgrasp.perception.tabletop import observe

BIN_CELL = Cell(fixtures=create_bin_walls(TARGET_XY - 0.2, TARGET_XY + 0.2, 0.22))


def create_camera(offset, up=(0, 0, 1), look_at_z=0.0, focal=300):
    eye = np.add((*TARGET_XY, 0), offset)
    return Camera.looking_at(eye, (*TARGET_XY, look_at_z), up, focal, (240, 320))


def estimate_camera_height(frame, label=0):
    return observe(frame, frame.objects == label, posed=False).table.camera.world_from_camera[2, 3]


def create_sloping_sides(angle):
    """Return the four sides of a bin with a 0.18 m square floor, at `angle` degrees from horizontal."""
    slope, sides = math.radians(angle), []
    for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        size = (0.8, 1.0, 0.002) if x else (1.0, 0.8, 0.002)
        sides.append(create_box((0.09 * x, 0.09 * y), size, GRAY, rotation=(slope * y, -slope * x, 0)))
    return sides


def test_tops_of_packed_blocks_are_not_the_floor():
    camera = Camera.looking_at((*TARGET_XY, 0.6), (*TARGET_XY, 0), (0, 1, 0), focal=900)
    frame = render_bodies(*(create_box(0.05 * (np.array(ij) - 2)) for ij in np.ndindex(5, 5)), camera=camera)
    assert observe(frame, frame.objects == 12).table.offset == pytest.approx(0, abs=0.002)


def test_floor_is_not_fitted_through_two_levels():
    frame = render_bodies(create_box(), camera=OVERHEAD)
    frame.depth[:, 430:] += 0.03
    assert observe(frame, frame.objects == 0).table.tilt < 0.005


def test_floor_is_found_below_a_tall_stack():
    frame = render_bodies(create_box(bottom=0.25), create_box(size=(0.1, 0.1, 0.25)))
    assert estimate_camera_height(frame) == pytest.approx(0.6, abs=0.002)


@pytest.mark.parametrize(("cell", "max_tilt"), [(None, 0.3), (Cell(), 0.3), (BIN_CELL, 0.3), (BIN_CELL, 0.0)])
def test_pose_gives_an_occluded_floor(cell, max_tilt):
    frame = render_full_bin(max_tilt=max_tilt)
    tabletop = observe(frame, frame.objects == 0, cell=cell)
    assert (tabletop.table_z, tabletop.table.is_visible) == (0, False)
    assert np.median(tabletop.view.height[tabletop.view.target]) == pytest.approx(0.15, abs=0.002)


@pytest.mark.parametrize("floor_z", [-0.3, 0.75])
def test_occluded_floor_away_from_zero_is_at_the_lowest_visible_points(floor_z):
    frame = transform_world(render_full_bin(), create_transform((0, 0, floor_z)))
    assert floor_z <= observe(frame, frame.objects == 0).table_z < floor_z + 0.1
    with pytest.raises(InputError, match="table is seen at"):
        observe(frame, frame.objects == 0, cell=BIN_CELL)


def test_occluded_floor_without_pose_raises_input_error():
    with pytest.raises(InputError, match="--pose"):
        estimate_camera_height(render_full_bin(max_tilt=0.45))


@pytest.mark.parametrize("thickness", [0.015, 0.04])
def test_heights_above_a_floor_fixture_are_relative_to_the_table(thickness):
    frame = render_bodies(create_box(bottom=thickness), create_box(size=(0.4, 0.4, thickness), color=GRAY))
    floor = Fixture((*TARGET_XY - 0.2, 0), (*TARGET_XY + 0.2, thickness))
    tabletop = observe(frame, frame.objects == 0, cell=Cell(fixtures=(floor,)))
    assert tabletop.table_z == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize("offset", [(0.3, -0.25, 0.4), (0.5, 0, 0.25), (0.25, 0, 0.5)])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_wall_is_not_the_floor(offset, is_noisy):
    wall = create_box((-0.07, 0), (0.02, 2, 1), GRAY)
    frame = render_bodies(create_box(), wall, camera=create_camera(offset, look_at_z=0.1))
    frame = SensorModel().corrupt(frame, np.random.default_rng(0), np.eye(4)) if is_noisy else frame
    assert estimate_camera_height(frame) == pytest.approx(offset[2], abs=0.004)
    assert observe(frame, frame.objects == 0).table_z == pytest.approx(0, abs=0.002)


def test_wall_in_an_inverted_camera_raises_input_error():
    camera = create_camera((0.4, 0, 0.4), up=(0, 0, -1), look_at_z=0.1)
    frame = render_bodies(create_box(), create_box((-0.07, 0), (0.02, 2, 1), GRAY), camera=camera)
    with pytest.raises(InputError, match="cannot tell the floor from a wall"):
        estimate_camera_height(frame)


def test_inverted_camera_without_a_wall_finds_the_floor():
    frame = render_bodies(camera=create_camera((0.4, 0, 0.4), up=(0, 0, -1)))
    assert estimate_camera_height(frame) == pytest.approx(0.4, abs=0.002)


@pytest.mark.parametrize("angle", [30, 45, 60])
def test_sloping_side_of_a_bin_is_not_the_floor(angle):
    camera = create_camera((0.08, 0, 0.5))
    frame = render_bodies(create_box((0.06, 0)), *create_sloping_sides(angle), camera=camera)
    assert estimate_camera_height(frame) == pytest.approx(0.5, abs=0.003)
    assert observe(frame, frame.objects == 0).table_z == pytest.approx(0, abs=0.002)


@pytest.mark.parametrize(
    ("rotation", "message"), [((0.5, 0, 0), "tilted by 29"), ((np.pi / 2, 0, 0), "tilted by 90")]
)
def test_pose_that_tilts_the_table_raises_input_error(rotation, message):
    frame = transform_world(render_bodies(), create_transform(rotation=rotation))
    with pytest.raises(InputError, match=message):
        observe(frame, frame.objects == 0)


def test_pose_with_z_down_raises_input_error_in_a_full_bin():
    frame = render_full_bin()
    frame = replace(frame, camera=replace(frame.camera, world_from_camera=np.eye(4)))
    with pytest.raises(InputError, match="z up"):
        observe(frame, frame.objects == 0)
