"""The collision geometry and the rendered appearance of loaded meshes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from object_files import create_scene, encode_png, write_files
from PIL import Image
from scipy import ndimage

from pushgrasp.core.cell import PAPER
from pushgrasp.scenes.objects import load_object, load_objects
from pushgrasp.sim.rendering import TriangleScene, render_frame, render_heights, render_overhead

MJCF = """<mujoco><asset><texture type="2d" name="t" file="t.png"/><material name="m" texture="t"/>
  <mesh file="box.obj"/></asset>
  <worldbody><body><geom type="mesh" mesh="box" material="m"/></body></worldbody>
</mujoco>"""


def render_heightmaps(body):
    """Return the heightmaps of the collision geometry and of the visual mesh."""
    surfaces = TriangleScene.from_scene(create_scene(body))
    observation, _ = render_overhead(surfaces, PAPER.workspace, None)
    return render_heights(surfaces.triangles, PAPER.workspace)[0], observation.height


def test_a_sphere_becomes_an_exact_primitive(tmp_path):
    trimesh.creation.icosphere(5, 0.03).export(tmp_path / "ball.ply")
    body = load_object(tmp_path / "ball.ply")
    assert body.shape.primitive == "sphere"
    np.testing.assert_allclose(body.shape.extent, 0.06, atol=2e-4)
    assert len(body.shape.visual_mesh.faces) <= 6000
    assert render_heightmaps(body)[1].max() == pytest.approx(0.06, abs=3e-4)


@pytest.mark.slow
def test_a_cup_stays_hollow_and_collides_as_it_is_rendered(tmp_path, caplog):
    profile = [(0, 0), (0.03, 0), (0.04, 0.08), (0.038, 0.08), (0.028, 0.003), (0, 0.003)]
    trimesh.creation.revolve(profile).export(tmp_path / "cup.stl")
    collision, visual = render_heightmaps(load_object(tmp_path / "cup.stl"))
    assert not caplog.messages
    for heightmap in (collision, visual):
        assert heightmap.max() == pytest.approx(0.08, abs=0.001)
        assert 0 < heightmap[105:119, 105:119].min() <= heightmap[105:119, 105:119].max() < 0.012
    upper_bound = ndimage.maximum_filter(visual, 5) + 0.004
    assert np.mean((collision > upper_bound)[collision > 0]) < 0.01


@pytest.mark.parametrize("suffix", ["obj", "glb", "xml"])
def test_the_texture_is_rendered_in_the_correct_orientation(tmp_path, suffix):
    pixels = np.zeros((8, 8, 3), np.uint8)
    pixels[:4, :, 0], pixels[:, 4:, 1] = 255, 255
    box = trimesh.creation.box((0.1, 0.1, 0.02))
    box.visual = trimesh.visual.TextureVisuals(box.vertices[:, :2] * 10 + 0.5, image=Image.fromarray(pixels))
    if suffix == "glb":
        box.apply_transform(trimesh.transformations.rotation_matrix(-np.pi / 2, (1, 0, 0)))
        box.visual.material = trimesh.visual.material.PBRMaterial(baseColorTexture=Image.fromarray(pixels))
    if suffix == "xml":
        write_files(tmp_path, {"box.xml": MJCF, "t.png": encode_png(pixels)})
    box.export(tmp_path / ("box.glb" if suffix == "glb" else "box.obj"))
    (body,) = load_objects(tmp_path)
    assert body.shape.name.endswith(suffix)
    for camera in PAPER.cameras:
        frame = render_frame(TriangleScene.from_scene(create_scene(body)), camera)
        for x, y in ((-0.02, -0.02), (-0.02, 0.02), (0.02, -0.02), (0.02, 0.02)):
            u, v, _ = camera.project((0.5 + x, y, 0.02)).round().astype(int)
            assert (frame.color[v, u] > 128).tolist() == [y > 0, x > 0, False]
            assert frame.objects[v, u] == 0
    recolored = render_frame(
        TriangleScene.from_scene(create_scene(replace(body, color=(0, 0, 200)))), PAPER.cameras[0]
    )
    assert not recolored.color[recolored.objects == 0, :2].any()
