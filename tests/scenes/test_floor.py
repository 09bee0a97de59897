from itertools import combinations, product

import numpy as np
import pytest
from scene_builders import BEAM, CEILING, WALLS, create_bin_floor, create_cell

from pushgrasp import InputError
from pushgrasp.core.cell import Fixture, create_bin_walls
from pushgrasp.scenes.floor import MIN_FLOOR_SIDE, find_floor, get_footprints


def create_posts(seed, count):
    corners = np.random.default_rng(seed).uniform((0.28, -0.22), (0.71, 0.21), (count, 2))
    return tuple(Fixture((x, y, 0), (x + 0.01, y + 0.01, 0.05)) for x, y in corners)


def is_unobstructed(fixtures, low, high):
    boxes = get_footprints(fixtures)
    return not ((boxes[:, 0] < np.subtract(high, 1e-8)) & (np.add(low, 1e-8) < boxes[:, 1])).all(axis=1).any()


@pytest.mark.parametrize(
    ("fixtures", "expected_height"),
    [
        (WALLS, 0),
        ((*WALLS, BEAM), 0),
        ((*WALLS, CEILING), 0),
        ((*WALLS, create_bin_floor(0.003)), 0.003),
        ((*WALLS, create_bin_floor(0.003), create_bin_floor(0.03)), 0.03),
        ((*WALLS, Fixture((0.2, -0.4, 0), (0.9, 0.4, 0.02))), 0.02),
        ((*WALLS, Fixture((-1, -1, -0.05), (1, 1, 0))), 0),
    ],
    ids=["walls", "beam", "ceiling", "floor", "two-floors", "platform", "table-slab"],
)
def test_floors_and_overhead_fixtures_leave_the_whole_bin_free(fixtures, expected_height):
    floor = find_floor(create_cell(*fixtures))
    assert floor.height == expected_height
    assert floor.bin == floor.free_area
    assert (floor.bin.x, floor.bin.y) == ((0.3, 0.7), (-0.15, 0.15))


def test_a_ceiling_or_a_fence_around_the_robot_is_not_a_bin():
    for fixtures in ((CEILING,), create_bin_walls((-1, -1), (1, 1), 2.0)):
        cell = create_cell(*fixtures)
        assert (find_floor(cell).bin, find_floor(cell).free_area) == (None, cell.workspace)


def test_a_bin_is_preferred_to_a_larger_area_beside_it():
    area = find_floor(create_cell(*create_bin_walls((0.3, -0.2), (0.42, -0.08), 0.1))).free_area
    assert (area.x, area.y) == ((0.3, 0.42), (-0.2, -0.08))


def test_a_bin_may_have_gaps_contain_an_obstacle_and_exceed_the_workspace():
    short_wall = Fixture((0.29, -0.146, 0), (0.3, 0.146, 0.1))
    block = Fixture((0.31, -0.14, 0), (0.37, -0.08, 0.05))
    floor = find_floor(create_cell(*WALLS[:2], short_wall, WALLS[3], block))
    assert (floor.height, floor.bin.x, floor.free_area.x) == (0, (0.3, 0.7), (0.37, 0.7))
    cell = create_cell(*create_bin_walls((0.25, -0.3), (0.75, 0.3), 0.1))
    assert (find_floor(cell).bin.y, find_floor(cell).free_area) == ((-0.3, 0.3), cell.workspace)


def test_a_single_wall_bounds_the_free_area():
    floor = find_floor(create_cell(Fixture((0.2, -0.16, 0), (0.8, -0.15, 0.1))))
    assert (floor.bin, floor.free_area.y) == (None, (-0.15, 0.224))


def test_a_solid_box_over_the_workspace_is_an_error():
    with pytest.raises(InputError, match=r"no 0\.05 m square"):
        find_floor(create_cell(Fixture((0.2, -0.3, 0), (0.8, 0.3, 0.2))))


@pytest.mark.parametrize("seed", range(4))
def test_the_free_area_equals_the_result_of_an_exhaustive_search(seed):
    cell = create_cell(*create_posts(seed, 5))
    boxes, bounds = get_footprints(cell.fixtures), (cell.workspace.x, cell.workspace.y)
    intervals = [combinations(np.unique([*boxes[..., axis].flat, *bounds[axis]]), 2) for axis in (0, 1)]
    expected_area = max(
        (x1 - x0) * (y1 - y0)
        for (x0, x1), (y0, y1) in product(*intervals)
        if min(x1 - x0, y1 - y0) >= MIN_FLOOR_SIDE and is_unobstructed(cell.fixtures, (x0, y0), (x1, y1))
    )
    area = find_floor(cell).free_area
    assert np.prod(area.high - area.low) == pytest.approx(expected_area)


def test_64_posts_are_not_a_bin_and_leave_a_free_area():
    cell = create_cell(*create_posts(0, 64))
    floor = find_floor(cell)
    assert floor.bin is None
    assert is_unobstructed(cell.fixtures, floor.free_area.low, floor.free_area.high)
