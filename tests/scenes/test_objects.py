"""Loading directories of objects: which files become objects, their names, and the report."""

import multiprocessing
import shutil
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from object_files import BOX_EXTENT, BOX_OBJ, OBJECT_DIRECTORIES, create_scene, write_files

from pushgrasp import InputError
from pushgrasp.scenes.files import read_scene, write_scene
from pushgrasp.scenes.loaders.discovery import MAX_DIRECTORY_OBJECTS, find_objects
from pushgrasp.scenes.objects import MIN_MASS, load_objects

URDF = '<robot><link name="l"><visual><geometry><mesh filename="{}"/></geometry></visual></link></robot>'
MJCF = '<mujoco><worldbody><body><geom type="box" size=".02 .025 .03"/></body></worldbody></mujoco>'


def copy_directory(name, tmp_path):
    """Return a copy under a new path, so that its report has not been logged before."""
    return shutil.copytree(OBJECT_DIRECTORIES / name, tmp_path / name)


@pytest.mark.parametrize(
    ("directory_name", "expected_names", "expected_message"),
    [
        ("urdf-version", ["brick"], None),
        ("urdf-latin1", ["a"], None),
        ("urdf-dae-visual", ["a"], "a.dae: the DAE file has no <scene>"),
        ("obj-cp1252", ["a"], "the referenced file x is missing"),
        ("one-bad-file", ["brick"], "left out unit-cube.obj: the object is 1 m long"),
        ("gltf-dae-skipped", ["bar", "brick", "cube"], None),
        ("beside-urdf", ["bowl", "fork", "mug"], None),
        ("generic-name", ["bolt", "nut", "parts"], None),
        ("two-scans", ["002_can", "003_box"], "another version of 002_can/google_16k/textured.obj"),
        ("collision-copies", ["mug"], "left out mug_collision.obj, mug_vhacd.obj: collision geometry"),
        ("nested-names", ["bottle_0.5l", "mug", "saw"], None),
        ("mjcf-texture", ["box"], None),
        ("texture-missing", ["a"], "the texture t.png is missing"),
        pytest.param("filled-gaps", ["pegboard"], "2.8 times the volume", marks=pytest.mark.slow),
    ],
)
def test_each_object_is_loaded_once_and_reported(
    tmp_path, caplog, directory_name, expected_names, expected_message
):
    bodies = load_objects(copy_directory(directory_name, tmp_path))
    assert [body.name for body in bodies] == expected_names
    (report,) = caplog.messages
    summary, _, details = report.partition("\n")
    assert summary.endswith(", ".join(expected_names))
    assert expected_message in details if expected_message else not details


@pytest.mark.parametrize(
    ("contents", "expected_files", "expected_skipped"),
    [
        (["mug.stl", "mug.obj", "cup.stl"], {"cup": "cup.stl", "mug": "mug.obj"}, []),
        (["collision/a.stl", "visual/a.dae"], {"a": "visual/a.dae"}, []),
        (["a_collision.obj", "a_visual.obj"], {"a": "a_visual.obj"}, []),
        (
            ["duck_vhacd.obj", "protocol.stl"],
            {"duck_vhacd": "duck_vhacd.obj", "protocol": "protocol.stl"},
            [],
        ),
        (["a/model.obj", "a/model_collision_0.obj", "a/model_collision_1.obj"], {"a": "a/model.obj"}, []),
        (["a/model.obj", "a/collision/part0.obj"], {"a": "a/model.obj"}, ["a/collision/part0.obj"]),
        (["a/google_512k/textured.obj", "a/google_64k/textured.obj"], {"a": "a/google_64k/textured.obj"}, []),
        (
            ["a/meshes/model.obj", "a/model.sdf", "b.fbx"],
            {"a": "a/meshes/model.obj"},
            ["a/model.sdf", "b.fbx"],
        ),
        (["x/a.obj", "y/a.obj"], {"x/a.obj": "x/a.obj", "y/a.obj": "y/a.obj"}, []),
        ({"a.urdf": URDF.format("m/b.obj"), "m/b.obj": "", "m/b.stl": ""}, {"a": "a.urdf"}, []),
        ({"a/model.urdf": URDF.format("b.obj"), "a/model.xml": MJCF}, {"a": "a/model.urdf"}, []),
        ({"a.xml": MJCF, "package.xml": "<package/>"}, {"a": "a.xml"}, []),
        (
            {"a.xml": MJCF, "demo.xml": '<mujoco><include file="a.xml"/></mujoco>'},
            {"a": "a.xml"},
            ["demo.xml"],
        ),
    ],
)
def test_versions_of_one_object_are_grouped(tmp_path, contents, expected_files, expected_skipped):
    write_files(tmp_path, contents if isinstance(contents, dict) else dict.fromkeys(contents, ""))
    objects, skipped = find_objects(tmp_path)
    assert {files.name: files.candidates[0] for files in objects} == {
        name: tmp_path / path for name, path in expected_files.items()
    }
    assert sorted(skipped) == [tmp_path / path for path in expected_skipped]


def test_every_mesh_file_is_accounted_for_in_random_layouts(tmp_path):
    rng = np.random.default_rng(0)
    directories = ["", "a/", "a/meshes/", "a/collision/", "b/poisson/", "b/c/"]
    filenames = ["a.obj", "a.stl", "model.obj", "textured.ply", "a_vhacd.obj", "hull_1.stl", "d.dae"]
    for index in range(30):
        root = tmp_path / str(index)
        names = {str(rng.choice(directories) + rng.choice(filenames)) for _ in range(8)}
        write_files(root, dict.fromkeys(names, ""))
        objects, skipped = find_objects(root)
        paths = [*skipped, *(path for files in objects for path in files.candidates + files.collision_copies)]
        assert sorted(paths) == sorted(root / name for name in names)
        assert len({files.name for files in objects}) == len(objects)


def test_links_do_not_duplicate_objects(tmp_path):
    write_files(tmp_path, {"a/model.obj": BOX_OBJ})
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "c.obj").symlink_to(tmp_path / "a" / "model.obj")
    assert len(load_objects(tmp_path)) == 1


def test_an_unreadable_version_falls_back_to_the_next(tmp_path, caplog):
    write_files(tmp_path, {"a/google_16k/textured.obj": "v 0 0", "a/poisson/textured.obj": BOX_OBJ})
    (body,) = load_objects(tmp_path)
    assert body.shape.name.endswith("poisson/textured.obj")
    assert "left out a/google_16k/textured.obj" in caplog.text


def test_the_report_is_logged_once_and_never_by_a_worker(tmp_path, caplog, monkeypatch):
    directory = copy_directory("one-bad-file", tmp_path)
    load_objects(directory)
    load_objects(directory)
    monkeypatch.setattr(multiprocessing.current_process(), "name", "LokyProcess-1")
    load_objects(copy_directory("collision-copies", tmp_path))
    assert len(caplog.messages) == 1


def test_the_unit_scales_bare_meshes_only(tmp_path):
    directory = copy_directory("mm-meshes", tmp_path)
    with pytest.raises(InputError, match=r"obj_000001\.ply.*60 m long.*--object-unit mm"):
        load_objects(directory)
    shutil.copy(OBJECT_DIRECTORIES / "urdf-version" / "brick.urdf", directory)
    extents = [body.shape.extent for body in load_objects(directory, unit="mm")]
    np.testing.assert_allclose(extents, [(0.06, 0.04, 0.03)] * 2, atol=1e-6)
    with pytest.raises(InputError, match="unknown object unit 'inch'"):
        load_objects(directory, unit="inch")


@pytest.mark.parametrize(("directory_name", "unit"), [("mm-meshes", "mm"), ("mjcf-texture", "m")])
def test_a_scene_of_loaded_objects_round_trips(tmp_path, directory_name, unit):
    (body,) = load_objects(OBJECT_DIRECTORIES / directory_name, unit)
    scene = replace(create_scene(replace(body, name="Ann's box")), target=0)
    write_scene(scene, tmp_path / "scene.txt")
    actual = read_scene(tmp_path / "scene.txt")
    assert (actual.target_name, actual.bodies[0].mass) == ("Ann's box", pytest.approx(body.mass))
    np.testing.assert_allclose(np.ptp(actual.bodies[0].vertices, axis=0), body.shape.extent, atol=1e-5)


def test_a_mass_below_the_limit_is_refused_and_an_estimate_is_raised_to_it(tmp_path):
    with pytest.raises(InputError, match=r"a\.urdf.*1e-12 kg.*limits of 0\.0001 to 20 kg"):
        load_objects(OBJECT_DIRECTORIES / "tiny-mass")
    trimesh.creation.icosphere(3, 0.003).export(tmp_path / "bead.stl")
    assert load_objects(tmp_path)[0].mass == MIN_MASS


def test_a_directory_without_objects_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no URDF"):
        load_objects(tmp_path)
    with pytest.raises(InputError, match="no such directory"):
        load_objects(tmp_path / "missing")


def test_too_many_objects_are_refused_before_any_is_read(tmp_path):
    write_files(tmp_path, {f"{index}.stl": "" for index in range(MAX_DIRECTORY_OBJECTS + 1)})
    with pytest.raises(InputError, match="limit of 1,000"):
        load_objects(tmp_path)


def test_every_mesh_format_gives_the_true_size(tmp_path):
    box = trimesh.creation.box(BOX_EXTENT)
    for name in ("b.STL", "c.ply"):
        box.export(tmp_path / name, file_type=name[-3:].lower())
    y_up_box, y_up_scene = trimesh.creation.box((40, 60, 50)), trimesh.Scene()
    y_up_scene.add_geometry(y_up_box, transform=np.diag([0.001, 0.001, 0.001, 1]))
    y_up_scene.export(tmp_path / "d.glb")
    (tmp_path / "e").mkdir()
    y_up_scene.export(tmp_path / "e" / "scene.gltf")
    dae = y_up_box.export(file_type="dae").replace(b"<up_axis>", b'<unit meter="0.001" name="mm"/><up_axis>')
    windows_obj = "\ufeff" + BOX_OBJ.replace("\n", "\r\n")
    write_files(tmp_path, {"a.obj": windows_obj, "._a.obj": b"\0\5", "f.dae": dae})
    bodies = load_objects(str(tmp_path))
    assert [body.name for body in bodies] == list("abcdef")
    for body in bodies:
        np.testing.assert_allclose(body.shape.extent, BOX_EXTENT, atol=1e-6)
        assert body.mass == pytest.approx(600 * np.prod(BOX_EXTENT))
