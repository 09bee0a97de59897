"""Locating textures and materials."""

import pytest
from object_files import BOX_OBJ, OBJECT_DIRECTORIES, encode_png, get_mean_color, write_files

from pushgrasp.scenes.loaders.mesh import read_mesh_file
from pushgrasp.scenes.objects import load_object, load_objects

GREEN = (0, 200, 0)
TEXTURED_OBJ = "mtllib a.mtl\nusemtl m\n" + BOX_OBJ


@pytest.mark.parametrize("layout", ["up", "win", "opt", "gso", "urdf"])
def test_textures_are_found_in_common_layouts(layout):
    (body,) = load_objects(OBJECT_DIRECTORIES / f"texture-{layout}")
    assert get_mean_color(body) == (250, 0, 0)


@pytest.mark.parametrize(
    ("statement", "texture_path"),
    [
        (r"C:\Users\ann\Desktop\t.png", "t.png"),
        ("T.PNG", "t.png"),
        ("-bm 0.5 -clamp on my texture.png", "my texture.png"),
        ('"my texture.png"', "textures/my texture.png"),
        ("my%20texture.png", "my texture.png"),
    ],
)
def test_texture_statements_are_resolved(tmp_path, caplog, statement, texture_path):
    material = f"newmtl m\nmap_Kd {statement}\n"
    write_files(tmp_path, {"a.obj": TEXTURED_OBJ, "a.mtl": material, texture_path: encode_png(GREEN)})
    assert get_mean_color(load_object(tmp_path / "a.obj")) == GREEN
    assert not caplog.messages


def test_a_texture_is_relative_to_its_material_library(tmp_path):
    obj, material = TEXTURED_OBJ.replace("a.mtl", "library/a.mtl"), "newmtl m\nmap_Kd images/t.png"
    write_files(
        tmp_path, {"a.obj": obj, "library/a.mtl": material, "library/images/t.png": encode_png(GREEN)}
    )
    assert get_mean_color(load_object(tmp_path / "a.obj")) == GREEN


def test_texture_scale_and_offset_are_applied(tmp_path):
    material = "newmtl m\nmap_Kd -s 0.5 0.5 1 -o 0.5 t.png"
    write_files(tmp_path, {"a.obj": TEXTURED_OBJ, "a.mtl": material, "t.png": encode_png(GREEN)})
    (mesh,) = read_mesh_file(tmp_path / "a.obj").meshes
    assert mesh.visual.uv.min(axis=0) == pytest.approx((0.6, 0.1))


@pytest.mark.parametrize(
    ("contents", "expected_warning"),
    [
        ({}, "a.mtl is missing"),
        ({"a.mtl": "newmtl other\nKd 1 0 0"}, "not defined in an MTL file"),
        ({"a.mtl": "newmtl m\nmap_Kd t.png", "t.png": "version https://git-lfs"}, "t.png is unreadable"),
    ],
)
def test_a_lost_material_gives_a_warning(tmp_path, caplog, contents, expected_warning):
    write_files(tmp_path, {"a.obj": TEXTURED_OBJ, **contents})
    load_object(tmp_path / "a.obj")
    assert expected_warning in caplog.text


def test_an_added_or_edited_texture_is_reloaded(tmp_path):
    write_files(tmp_path, {"a.obj": TEXTURED_OBJ, "a.mtl": "newmtl m\nKd 1 1 1\nmap_Kd t.png"})
    assert get_mean_color(load_object(tmp_path / "a.obj")) == (255, 255, 255)
    for color in (GREEN, (200, 0, 0)):
        write_files(tmp_path, {"t.png": encode_png(color)})
        assert get_mean_color(load_object(tmp_path / "a.obj")) == color
