from collections import Counter

import numpy as np
import pytest
from overlap import measure_max_overlap
from scene_builders import WALLS, create_bin_floor, create_block, create_cell

from pushgrasp import InputError, load_cell
from pushgrasp.core.cell import Fixture
from pushgrasp.scenes.arrangements import heap, lone, standing, tote
from pushgrasp.scenes.floor import get_footprints
from pushgrasp.scenes.shapes import compute_arc_points
from pushgrasp.scenes.suites import get_held_out_objects

TOTE = load_cell("tote")


def get_frame_size(scene):
    footprints = get_footprints(scene.pour.frame)
    return footprints[:, 0].max(axis=0) - footprints[:, 1].min(axis=0)


@pytest.mark.parametrize("generator", [heap, tote])
@pytest.mark.parametrize("cell", [TOTE, create_cell(*WALLS, create_bin_floor(0.03))], ids=["tote", "floor"])
def test_poured_objects_start_without_overlap(generator, cell):
    for seed in range(3):
        assert measure_max_overlap(generator(np.random.default_rng(seed), get_held_out_objects(), cell)) <= 0


def test_a_heap_has_15_distinct_objects_inside_a_22_cm_frame():
    scene = heap(np.random.default_rng(0), get_held_out_objects())
    assert len({body.name for body in scene.bodies}) == 15
    assert get_frame_size(scene) == pytest.approx([0.22, 0.22])
    assert max(np.abs(body.vertices[:, :2] - (0.5, 0)).max() for body in scene.bodies) < 0.11


def test_a_tote_covers_the_bin_evenly_and_repeats_objects_only_when_necessary():
    objects = [create_block("cube", 0, name=str(index)) for index in range(24)]
    scene = tote(np.random.default_rng(0), objects, TOTE)
    assert Counter(Counter(body.name for body in scene.bodies).values()) == {1: 18, 2: 6}
    quadrant_counts = Counter(map(tuple, scene.poses[:, :2] > (0.5, 0)))
    assert len(quadrant_counts) == 4
    assert min(quadrant_counts.values()) >= 6


@pytest.mark.parametrize("generator", [heap, tote])
def test_an_object_wider_than_the_container_is_kept(generator):
    objects = [create_block("cube", 0, name="crate", scale=(5, 5, 5)), *get_held_out_objects()[:3]]
    scene = generator(np.random.default_rng(0), objects, TOTE, count=4)
    assert "crate" in [body.name for body in scene.bodies]
    assert measure_max_overlap(scene) <= 0
    assert generator is tote or get_frame_size(scene).min() > 0.25


def test_a_lone_object_wider_than_the_free_area_is_released_above_the_obstacles():
    posts = [Fixture((x, y, 0), (x + 0.01, y + 0.01, 0.05)) for x in (0.4, 0.5, 0.6) for y in (-0.1, 0, 0.1)]
    crate = create_block("cube", 0, name="crate", scale=(3, 3, 3))
    assert measure_max_overlap(lone(np.random.default_rng(0), [crate], create_cell(*posts))) <= 0
    with pytest.raises(InputError, match="crate is too large for cell tote"):
        lone(np.random.default_rng(0), [create_block("cube", 0, name="crate", scale=(5, 5, 5))], TOTE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"count": 0}, "count must be in"), ({"side": -1}, "side must be"), ({"objects": []}, "objects must")],
)
def test_invalid_heap_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        heap(np.random.default_rng(0), **{"objects": get_held_out_objects()} | arguments)


@pytest.mark.parametrize("seed", range(3))
def test_standing_objects_are_close_but_do_not_overlap(seed):
    scene = standing(np.random.default_rng(seed), get_held_out_objects())
    projections = [
        body.vertices[:, :2] @ compute_arc_points(1.0, np.arange(0, 360, 0.25)).T for body in scene.bodies
    ]
    low, high = (np.array([limit(item, axis=0) for item in projections]) for limit in (np.min, np.max))
    gaps = (low[:, None] - high).max(axis=2) + np.diag([np.inf] * 8)
    assert gaps.min() > -3e-4
    assert gaps.min(axis=1).max() <= 0.01
    assert [body.vertices[:, 2].min() for body in scene.bodies] == pytest.approx([0] * 8)
