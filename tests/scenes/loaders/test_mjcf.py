"""Reading MJCF files."""

import numpy as np
import pytest
from object_files import BOX_EXTENT, BOX_OBJ, OBJECT_DIRECTORIES, get_mean_color, write_files

from pushgrasp import InputError
from pushgrasp.scenes.loaders.mjcf import read_mjcf
from pushgrasp.scenes.objects import load_object, load_objects

BOX_GEOM = '<geom type="box" size=".02 .025 .03" {}/>'
VISUAL = 'contype="0" conaffinity="0"'
MESH_GEOM = '<geom type="mesh" mesh="box" {}/>'
MESH_ASSET = '<mesh name="box" file="box.obj"/>'


def write_model(directory, body, assets="", world=""):
    model = f"""<mujoco><compiler assetdir="assets"/><asset>{assets}</asset>
      <worldbody>{world}<body pos="1 2 3">{body}</body></worldbody></mujoco>"""
    write_files(directory, {"box.xml": model, "assets/box.obj": BOX_OBJ})
    return directory / "box.xml"


def measure_extent(model):
    return np.ptp(np.concatenate([mesh.bounds for mesh in model.meshes]), axis=0)


def test_the_texture_and_mass_come_from_the_model():
    (body,) = load_objects(OBJECT_DIRECTORIES / "mjcf-texture")
    assert (get_mean_color(body), body.mass) == ((255, 0, 255), pytest.approx(0.2))
    np.testing.assert_allclose(body.shape.extent, (0.06, 0.04, 0.03), atol=1e-6)


def test_mass_friction_and_center_of_mass_are_read_only_if_specified(tmp_path):
    model = read_mjcf(write_model(tmp_path, BOX_GEOM.format(VISUAL) + BOX_GEOM.format('group="3"')))
    assert (model.mass, model.friction, model.center_of_mass) == (None, None, None)
    inertial = '<inertial pos="0 0 -.01" mass="0.3" diaginertia="1e-4 1e-4 1e-4"/>'
    body = load_object(write_model(tmp_path, inertial + BOX_GEOM.format('friction="0.4"')))
    assert (body.mass, body.friction) == pytest.approx((0.3, 0.4))
    np.testing.assert_allclose(body.shape.centroid, (0, 0, -0.01), atol=1e-6)


@pytest.mark.parametrize(
    ("geoms", "expected_mesh_count"),
    [
        (BOX_GEOM.format("") + '<geom size=".1" group="3"/>', 1),
        (BOX_GEOM.format("") + '<geom size=".1" rgba="0 0 0 0"/>', 1),
        (BOX_GEOM.format(VISUAL) + '<geom size=".022"/>', 1),
        (BOX_GEOM.format("") + f'<geom size=".005" {VISUAL}/>', 2),
    ],
)
def test_hidden_and_duplicate_collision_geoms_are_not_part_of_the_surface(
    tmp_path, geoms, expected_mesh_count
):
    model = read_mjcf(write_model(tmp_path, geoms, world='<geom type="plane" size="1 1 1"/>'))
    assert len(model.meshes) == expected_mesh_count
    np.testing.assert_allclose(measure_extent(model), BOX_EXTENT, atol=1e-6)


@pytest.mark.parametrize(
    ("attributes", "expected_extent"),
    [
        ('type="capsule" size=".01" fromto="0 0 0 .1 0 0"', (0.12, 0.02, 0.02)),
        ('type="cylinder" size=".02 .05" euler="90 0 0"', (0.04, 0.1, 0.04)),
        ('type="ellipsoid" size=".01 .02 .03"', (0.02, 0.04, 0.06)),
    ],
)
def test_primitives_have_their_size_and_orientation(tmp_path, attributes, expected_extent):
    model = read_mjcf(write_model(tmp_path, f"<geom {attributes}/>"))
    np.testing.assert_allclose(measure_extent(model), expected_extent, atol=2e-4)


def test_an_edited_mesh_is_reloaded(tmp_path):
    path = write_model(tmp_path, MESH_GEOM.format(""), MESH_ASSET)
    assert load_object(path).shape.extent[2] == pytest.approx(0.06)
    write_files(tmp_path, {"assets/box.obj": BOX_OBJ.replace("0.03", "0.04")})
    assert load_object(path).shape.extent[2] == pytest.approx(0.08)


@pytest.mark.parametrize("filename", ["box.xml", "box.XML", "box.mjcf"])
@pytest.mark.parametrize("mesh_path", ["box.obj", "parts/box.obj"])
def test_included_files_are_part_of_the_object(tmp_path, filename, mesh_path):
    body = f"<worldbody><body>{MESH_GEOM.format('')}</body></worldbody>"
    model = f'<mujoco><include file="parts/assets.xml"/>{body}</mujoco>'
    assets = f"<mujoco><asset>{MESH_ASSET}</asset></mujoco>"
    write_files(tmp_path, {filename: model, "parts/assets.xml": assets, mesh_path: BOX_OBJ})
    assert [body.shape.name for body in load_objects(tmp_path)] == [str(tmp_path / filename)]


def test_a_missing_texture_gives_a_warning(tmp_path):
    assets = MESH_ASSET + '<texture type="2d" name="t" file="t.png"/><material name="m" texture="t"/>'
    model = read_mjcf(write_model(tmp_path, MESH_GEOM.format('material="m"'), assets))
    assert model.warnings == ["the texture t.png is missing"]


@pytest.mark.parametrize(
    ("body", "world", "expected_message"),
    [
        ('<freejoint/><geom size=".02"/>', '<body><freejoint/><geom size=".02"/></body>', "2 free bodies"),
        ('<geom sise=".02"/>', "", "not a readable MJCF.*sise"),
        ('<geom type="mesh" mesh="absent"/>', "", "not a readable MJCF.*absent"),
        ("", "", "no geom"),
    ],
)
def test_an_invalid_file_is_refused_with_its_name_and_the_reason(tmp_path, body, world, expected_message):
    with pytest.raises(InputError, match=rf"box\.xml.*{expected_message}"):
        load_object(write_model(tmp_path, body, world=world))
