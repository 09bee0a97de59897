from dataclasses import replace

import numpy as np

from pushgrasp.core.colors import TARGET_COLORS
from pushgrasp.scenes.arrangements import heap
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.scenes.suites import build_suite_cases, get_held_out_objects


def test_only_the_target_has_its_color_class():
    source = build_suite_cases("tight")[0].source
    red_blocks = tuple(replace(body, color=(220, 40, 40)) for body in source.bodies)
    for seed in range(10):
        scene = assign_colors(
            replace(source, bodies=red_blocks, target_color="red"), np.random.default_rng(seed)
        )
        colors = [body.color for body in scene.bodies]
        assert colors.pop(scene.target) == TARGET_COLORS["red"]
        assert {TARGET_COLORS["red"], (220, 40, 40)}.isdisjoint(colors)


def test_named_objects_keep_their_colors_unless_same_colour_is_set():
    rng = np.random.default_rng(0)
    named_scene = replace(heap(rng, get_held_out_objects()), target=3)
    expected_colors = [body.color for body in named_scene.bodies]
    assert [body.color for body in assign_colors(named_scene, rng).bodies] == expected_colors
    for scene in (named_scene, build_suite_cases("tight")[0].source):
        colors = [body.color for body in assign_colors(scene, rng, same_colour=True).bodies]
        target_color = colors.pop(scene.target)
        assert len(set(colors)) == 1
        assert target_color != colors[0]
