"""Reading URDF files."""

import numpy as np
import pytest
import trimesh
from object_files import BOX_OBJ, create_scene, get_mean_color, write_files

from pushgrasp import InputError
from pushgrasp.core.cell import PAPER
from pushgrasp.scenes.objects import load_object, load_objects
from pushgrasp.sim.rendering import TriangleScene, render_heights, render_overhead

MALLET = """<robot name="mallet">
  <material name="red"><color rgba="1 0 0 1"/></material>
  <link name="handle">
    <visual><origin rpy="0 1.5707963 0"/><geometry><cylinder radius="0.01" length="0.2"/></geometry>
      <material name="red"/></visual>
    <inertial><mass value="0.1"/></inertial>
  </link>
  <link name="head">
    <visual><geometry><mesh filename="package://tools/meshes/head.stl" scale="0.001 0.001 0.001"/>
      </geometry></visual>
    <inertial><mass value="0.3"/></inertial>
  </link>
  <joint name="neck" type="fixed"><parent link="handle"/><child link="head"/><origin xyz="0.1 0 0"/></joint>
</robot>"""
BOX = """<robot name="box"><link name="box"><visual><geometry><mesh filename="box.obj"/></geometry>
  <material name="blue"><color rgba="0 0 1 1"/></material></visual></link></robot>"""


@pytest.fixture
def mallet_path(tmp_path):
    head = trimesh.creation.box((40, 80, 40)).export(file_type="stl")
    write_files(tmp_path, {"mallet.urdf": MALLET, "meshes/head.stl": head})
    return tmp_path / "mallet.urdf"


def test_links_form_one_object_with_their_scale_mass_and_color(mallet_path):
    (body,) = load_objects(mallet_path.parent)
    assert (body.name, body.mass) == ("mallet", pytest.approx(0.4))
    np.testing.assert_allclose(body.shape.extent, (0.22, 0.08, 0.04), atol=0.001)
    np.testing.assert_allclose(body.shape.centroid, (0.065, 0, 0), atol=1e-6)
    surfaces = TriangleScene.from_scene(create_scene(body))
    red, green, _ = render_overhead(surfaces, PAPER.workspace, None)[0].color[112, 80]
    assert red > 200 > 10 > green
    assert render_heights(surfaces.triangles, PAPER.workspace)[0][124, 112] == 0


def test_the_color_applies_to_a_mesh_with_texture_coordinates_but_no_material(tmp_path):
    write_files(tmp_path, {"box.urdf": BOX, "box.obj": BOX_OBJ})
    assert get_mean_color(load_object(tmp_path / "box.urdf")) == (0, 0, 255)


def test_an_edited_mesh_is_reloaded(tmp_path):
    write_files(tmp_path, {"box.urdf": BOX, "box.obj": BOX_OBJ})
    original = load_object(tmp_path / "box.urdf")
    assert load_object(tmp_path / "box.urdf") is original
    write_files(tmp_path, {"box.obj": BOX_OBJ.replace("0.03", "0.04")})
    assert load_object(tmp_path / "box.urdf").shape.extent[2] == pytest.approx(0.08)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_declared_encoding_is_used(tmp_path, encoding):
    declaration = f'<?xml version="1.0" encoding="{encoding.removesuffix("-sig")}"?>\r\n'
    urdf = (declaration + BOX.replace("box.obj", "würfel.obj")).encode(encoding)
    write_files(tmp_path, {"box.urdf": urdf, "würfel.obj": BOX_OBJ})
    assert [body.name for body in load_objects(tmp_path)] == ["box"]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("0.001 0.001 0.001", "1 1 1", "80 m long.*millimeters"),
        ("0.001 0.001 0.001", "0,001", "needs 3 numbers"),
        ('"0.3"', '"300"', "masses are kilograms"),
        ('"0.3"', '"-1"', "negative"),
        ('radius="0.01"', 'radius="0"', "must be positive"),
        ("head.stl", "hed.stl", "hed.stl: no such mesh file"),
        ("head.stl", "head.fbx", "must be an OBJ, STL"),
        ("</robot>", "", "not a readable URDF"),
        ("visual", "sensor", "no link has"),
    ],
)
def test_an_invalid_file_is_refused_with_its_name_and_the_reason(mallet_path, old, new, expected_message):
    mallet_path.write_text(MALLET.replace(old, new))
    with pytest.raises(InputError, match=rf"mallet\.urdf.*{expected_message}"):
        load_object(mallet_path)


@pytest.mark.parametrize(("diffuse", "expected"), [("", (0, 0, 255)), ("Kd 1 0 0\n", (255, 0, 0))])
def test_the_color_applies_only_if_a_material_with_a_missing_texture_has_none(tmp_path, diffuse, expected):
    material = f"newmtl paint\n{diffuse}map_Kd missing.png\n"
    mesh = "mtllib box.mtl\nusemtl paint\n" + BOX_OBJ
    write_files(tmp_path, {"box.urdf": BOX, "box.obj": mesh, "box.mtl": material})
    assert get_mean_color(load_object(tmp_path / "box.urdf")) == expected
