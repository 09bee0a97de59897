import pytest
from scene_builders import BEAM, CEILING, WALLS, create_bin_floor, create_cell

from pushgrasp import InputError
from pushgrasp.cells.layout import check_layout
from pushgrasp.core.cell import Fixture


def find_layout_error(*fixtures):
    try:
        check_layout(create_cell(*fixtures), lambda key, reason: InputError(f"{key}: {reason}"))
    except InputError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    "fixtures",
    [
        (*WALLS, create_bin_floor(0.003)),
        (*WALLS, BEAM),
        (CEILING,),
        (Fixture((0.1, -0.6, 0), (0.9, 0.4, 0.02)),),
    ],
    ids=["floor", "beam", "ceiling", "platform"],
)
def test_floors_and_high_fixtures_are_accepted(fixtures):
    assert find_layout_error(*fixtures) is None


@pytest.mark.parametrize(
    ("fixture", "message"),
    [
        (Fixture((0.2, -0.3, 0), (0.8, 0.3, 0.2)), "fixture[1]: leaves none of the workspace free"),
        (Fixture((0.2, -0.3, 0.3), (0.8, 0.3, 0.35)), "it spans z = 0.3 to 0.35 m"),
        (Fixture((0.1, -0.5, 0), (0.2, -0.4, 0.2)), "discard: [0.15, -0.45] lies inside fixture[1]"),
        (Fixture((-0.1, -0.1, 0), (0.1, 0.1, 0.2)), "fixture[1]: stands where the arm's base is"),
    ],
)
def test_fixtures_that_block_the_robot_are_rejected(fixture, message):
    assert message in find_layout_error(fixture)
