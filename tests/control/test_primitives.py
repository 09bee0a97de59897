"""The waypoints of each primitive."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import create_tilted_grasp

from pushgrasp.cells.loading import CELLS
from pushgrasp.control.primitives import plan_delivery, plan_placement, plan_return, plan_waypoints
from pushgrasp.core.action import TRAVEL_HEIGHT, Action
from pushgrasp.core.errors import InputError

TOTE, PAPER = CELLS["tote"], CELLS["paper"]
GRASP = create_tilted_grasp(0.5, 0.1, 45, 90)


def test_grasp_descends_and_retreats_along_its_approach():
    entry, descent, close, retreat = waypoints = plan_waypoints(GRASP, TOTE)
    assert [waypoint.phase for waypoint in waypoints] == ["travel", "descend", "close", "retreat"]
    assert [waypoint.opening for waypoint in waypoints] == [0.05, None, 0.0, None]
    assert entry.position == retreat.position == pytest.approx((0.5, 0.1 - 0.241, TRAVEL_HEIGHT))
    assert descent.limits.force_limit == 20.0
    np.testing.assert_allclose([descent.pose, close.pose], [GRASP.pose] * 2)


def test_push_translates_at_constant_orientation():
    push = Action("push", (0.5, 0, 0.02), 0.0, (0.56, 0, 0.02), approach=GRASP.approach)
    waypoints = plan_waypoints(push, TOTE)
    expected = [(0.5, -0.23, TRAVEL_HEIGHT), push.position, push.end, (0.56, -0.23, TRAVEL_HEIGHT)]
    np.testing.assert_allclose([waypoint.position for waypoint in waypoints], expected, atol=1e-12)
    np.testing.assert_allclose([waypoint.pose[:3, :3] for waypoint in waypoints], [push.pose[:3, :3]] * 4)


@pytest.mark.parametrize("discard", [None, TOTE.discard])
def test_placement_releases_at_the_grasp_height(discard):
    entry, _, release, *_, retreat = plan_placement(GRASP, replace(TOTE, discard=discard))
    assert release.position == pytest.approx((*(discard or GRASP.position[:2]), 0.011))
    assert (release.opening, entry.position[2], retreat.position[2]) == (0.05, TRAVEL_HEIGHT, TRAVEL_HEIGHT)


def test_load_of_a_removal_can_be_returned():
    removal = replace(GRASP, primitive="remove")
    assert plan_return(removal, TOTE) == plan_placement(GRASP, replace(TOTE, discard=None))


@pytest.mark.parametrize("tilt", [0, 30])
def test_delivery_descends_vertically_until_the_lowest_corner_is_near_the_surface(tilt):
    grasp = replace(create_tilted_grasp(0.5, 0.1, tilt, 90), position=(0.5, 0.1, 0.12))
    entry, descent, release, *_ = plan_delivery(grasp, TOTE, (0.3, 0.4), surface_height=0.02)
    assert entry.position[:2] == descent.position[:2] == release.position[:2] == (0.3, 0.4)
    corner_depth = TOTE.gripper.finger_width / 2 * np.sin(np.radians(tilt))
    assert descent.position[2] == pytest.approx(0.025 + corner_depth)
    assert descent.limits.force_limit == 20.0


def test_fixed_gripper_always_opens_fully():
    assert plan_waypoints(create_tilted_grasp(0.5, 0, 0, 0), PAPER)[0].opening == PAPER.gripper.opening


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (GRASP, r"tilted by 45\.0°.*max_tilt = 0"),
        (Action("remove", (0.5, 0, 0.01), 0.0), "no discard place"),
        (Action("grasp", (0.5, 0, 0.01), 0.0, opening=0.12), r"opens 0\.085 m"),
        (Action("grasp", (0.5, 0, 0.3), 0.0), r"got 0\.300"),
    ],
)
def test_action_that_the_cell_does_not_permit_is_refused(action, message):
    with pytest.raises(InputError, match=message):
        plan_waypoints(action, PAPER)
