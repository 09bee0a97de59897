"""The search for a hidden target."""

import pytest
from heightmaps import DEFAULT, blocks

from pushgrasp import Action, InputError, Workspace, load_policy
from pushgrasp.agents.search import EVIDENCE_CHANNELS, Search, SearchMemory


def get_stack_boxes(x, y=0.0):
    """Return the boxes of blocks with a plank across them."""
    return (x, y, 0.1, 0.05, 0.075), (x, y, 0.1, 0.1, 0.05)


@pytest.mark.parametrize("workspace", [DEFAULT, Workspace((-3, -2.4), (5, 5.3), 0.001)])
def test_a_stack_is_searched_before_a_taller_narrow_object(workspace):
    observation = blocks(
        *get_stack_boxes(0.08), (-0.1, 0, 0.025, 0.05, 0.1), named=False, workspace=workspace
    )
    assert Search().locate_target(observation, SearchMemory())[1] - workspace.centre == pytest.approx(
        (0.08, 0), abs=0.04
    )
    assert Search("tallest").locate_target(observation, SearchMemory())[1][0] < workspace.centre[0]


def test_only_the_belief_search_leaves_visited_positions():
    observation = blocks(*get_stack_boxes(-0.1), *get_stack_boxes(0.1), named=False)
    for search, position_count in (("belief", 2), ("tallest", 1)):
        policy = load_policy(search=search)
        assert len({policy.decide(observation).maps.centre[0] > 0.5 for _ in range(4)}) == position_count


def test_a_lost_target_is_sought_where_it_was_last_seen():
    search, visible = Search(), blocks((0.1, 0, 0.05, 0.05, 0.025), *get_stack_boxes(-0.1))
    memory = search.update_memory(SearchMemory(), visible, Action("grasp", (0.6, 0, 0.01), 0.0), None)
    assert (
        search.locate_target(blocks((0.1, 0, 0.06, 0.06, 0.05), *get_stack_boxes(-0.1), named=False), memory)[
            1
        ][0]
        > 0.55
    )


def test_evidence_keeps_the_minimum_height():
    search = Search("tallest")
    memory = search.update_memory(
        SearchMemory(),
        blocks(*get_stack_boxes(-0.1), named=False),
        Action("push", (0.33, 0, 0.01), 0.0, (0.43, 0, 0.01)),
        None,
    )
    evidence = search.encode_evidence(blocks(*get_stack_boxes(0.0), named=False), memory)
    center_pixel = dict(zip(EVIDENCE_CHANNELS, evidence[56, 56], strict=True))
    assert (center_pixel["height"], center_pixel["min_height"], center_pixel["initial_height"]) == (75, 0, 0)
    assert evidence[56, 25, EVIDENCE_CHANNELS.index("last_action")] > 0 == center_pixel["last_action"]


def test_unknown_search_is_refused():
    with pytest.raises(InputError, match="choose from belief, tallest"):
        load_policy(search="talest")
