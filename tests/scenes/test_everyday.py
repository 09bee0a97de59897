import numpy as np
import pytest

from pushgrasp.core.cell import PAPER
from pushgrasp.scenes.everyday import KINDS, MASS_RANGE, generate_objects
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.suites import SeedStream, get_held_out_objects
from pushgrasp.sim.rendering import TriangleScene, render_overhead


def test_generated_objects_cover_every_kind_within_the_size_and_mass_limits():
    objects = generate_objects(SeedStream.TRAINING.create_rng(0), 200)
    assert {body.shape.name for body in objects} == set(KINDS)
    assert len({body.name for body in objects}) == 200
    for body in objects:
        assert 0.003 <= body.shape.extent.min() <= body.shape.extent.max() < 0.36, body.name
        assert MASS_RANGE[0] <= body.mass <= MASS_RANGE[1]
        assert (np.abs(body.shape.centroid) < body.shape.extent / 2).all()
    test_extents = {tuple(body.shape.extent) for body in get_held_out_objects()}
    assert test_extents.isdisjoint(tuple(body.shape.extent) for body in objects)


@pytest.mark.parametrize("kind", ["cup", "mug", "bowl"])
def test_vessels_are_hollow(kind):
    for body in generate_objects(np.random.default_rng(0), 4, [kind]):
        scene = Scene(kind, (body.translate(np.append(PAPER.workspace.centre, body.shape.extent[2] / 2)),))
        observation, object_ids = render_overhead(TriangleScene.from_scene(scene), PAPER.workspace, None)
        assert np.mean(observation.height[object_ids == 0] < 0.007) > 0.12
