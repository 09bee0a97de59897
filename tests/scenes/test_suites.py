from dataclasses import replace

import numpy as np
import pytest
from scene_builders import BEAM, WALLS, create_bin_floor, create_cell
from scipy.spatial import ConvexHull

from pushgrasp import InputError, Workspace, load_cell
from pushgrasp.core.cell import PAPER, create_bin_walls
from pushgrasp.scenes.floor import find_floor
from pushgrasp.scenes.generators import generate_dense_scene, packed
from pushgrasp.scenes.placement import is_clear_of_obstacles
from pushgrasp.scenes.suites import (
    EVERYDAY_SUITES,
    SUITES,
    Limits,
    SeedStream,
    build_suite_cases,
    get_held_out_objects,
)

BIN_CELLS = {
    "bin": load_cell("bin"),
    "beside-the-base": replace(
        PAPER,
        workspace=Workspace((-0.25, 0.25), (0.3, 0.8)),
        fixtures=create_bin_walls((-0.16, 0.33), (0.16, 0.75), 0.1),
    ),
    "floor-and-beam": create_cell(*WALLS, create_bin_floor(0.03), BEAM),
}


@pytest.mark.parametrize("cell_name", BIN_CELLS)
@pytest.mark.parametrize("suite", SUITES)
def test_every_suite_lies_inside_the_bin_and_above_its_floor(suite, cell_name):
    cell = BIN_CELLS[cell_name]
    floor = find_floor(cell)
    scenes = [case.draw(seed)[0] for case in build_suite_cases(suite, cell) for seed in range(2)]
    assert scenes
    for scene in scenes:
        assert floor.bin.contains(scene.poses[:, :2]).all()
        assert is_clear_of_obstacles(scene, cell)
        assert min(body.vertices[:, 2].min() for body in scene.bodies) > floor.height - 1e-4


def test_a_scene_larger_than_the_bin_is_an_error():
    with pytest.raises(InputError, match=r"tight-1 covers .* is 0\.12 × 0\.12 m"):
        build_suite_cases("tight", create_cell(*create_bin_walls((0.3, -0.2), (0.42, -0.08), 0.1)))


def test_the_block_suites_have_their_case_counts_and_limits():
    assert [len(build_suite_cases(suite)) for suite in ("loose", "tight", "occluded")] == [4, 8, 4]
    limits = [build_suite_cases(suite)[0].limits for suite in ("loose", "tight", "pile")]
    assert limits == [Limits(1), Limits(5), Limits(10)]
    occluded = build_suite_cases("occluded")[0]
    assert occluded.limits == Limits(5, len(occluded.source.bodies) - 2)


def test_the_everyday_suites_follow_the_protocol():
    cases = {suite: build_suite_cases(suite, load_cell("tote"))[0] for suite in EVERYDAY_SUITES}
    scenes = {suite: case.draw(0)[0] for suite, case in cases.items()}
    assert {suite: (len(scenes[suite].bodies), case.limits) for suite, case in cases.items()} == {
        "lone": (1, Limits(3)),
        "heap": (15, Limits(10)),
        "standing": (8, Limits(10)),
        "buried": (15, Limits(15)),
        "tote": (30, Limits(20)),
        "tote-alone": (30, Limits(10)),
    }
    rules = [scenes[suite].target for suite in ("heap", "buried", "tote", "tote-alone")]
    assert rules == ["touching", "buried", "visible", "isolated"]
    np.testing.assert_array_equal(scenes["tote"].poses, scenes["tote-alone"].poses)


def test_lone_uses_each_object_in_turn():
    (case,) = build_suite_cases("lone")
    assert [case.draw(seed)[0].target_name for seed in range(50)] == [
        body.name for body in get_held_out_objects()
    ]


@pytest.mark.parametrize("suite", ["tote", "tote-alone"])
def test_a_tote_suite_requires_a_bin(suite):
    with pytest.raises(InputError, match="needs a cell with a bin, and cell table has none"):
        build_suite_cases(suite, load_cell("table"))


def test_tote_alone_cannot_be_cleared():
    with pytest.raises(InputError, match="tote-alone keeps only its target"):
        build_suite_cases("tote-alone", load_cell("tote"))[0].without_target()


def test_rounds_are_reproducible_and_differ_between_seeds_and_streams():
    (case,) = build_suite_cases("packed")
    poses = [case.draw(seed, stream)[0].poses[0] for seed in range(3) for stream in SeedStream]
    assert len(np.unique(poses, axis=0)) == 9
    tight = build_suite_cases("tight")[0]
    assert not np.allclose(tight.draw(0)[0].poses, tight.draw(1)[0].poses)
    np.testing.assert_array_equal(tight.draw(1)[0].poses, tight.draw(1)[0].poses)


def test_dense_scenes_fill_more_of_their_outline_than_packed_ones():
    def measure_fill(scene):
        outlines = [body.vertices[:, :2] for body in scene.bodies]
        return (
            sum(ConvexHull(outline).volume for outline in outlines) / ConvexHull(np.vstack(outlines)).volume
        )

    dense, plain = (
        np.mean([measure_fill(generate(np.random.default_rng(seed))) for seed in range(6)])
        for generate in (generate_dense_scene, packed)
    )
    assert dense > plain + 0.03
