import contextlib

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from pushgrasp import InputError, Workspace
from pushgrasp.core.colors import TARGET_COLORS
from pushgrasp.scenes.colors import assign_colors
from pushgrasp.scenes.files import read_scene, write_scene
from pushgrasp.scenes.generators import ShapeDistribution, packed, pile
from pushgrasp.scenes.meshes import load_mesh
from pushgrasp.scenes.suites import build_file_cases

CLEAN = "pushgrasp-scene 1\ncube 0.5 0 0.025 0 0 30 target color=red\narch 0.6 0.1 0.025 90 0 0 mass=0.2\n"
GTI = "block 4.obj -0.5 0.1 0.026 0 0 0\nblue 6.obj -0.4 0 0.026 1.5707963 0 0\n"
VPG = "4.obj 1 0 0 -0.9 0 0.026 0 0 0\n4.obj 1 0 0 -0.5 0 -700 0 0 0\n4.obj 1 0 0 -0.5 0 0.026 0 0 0\n"


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenes") / "mine.txt"

    def write_and_read(text, target=None):
        path.write_bytes(text.encode())
        return read_scene(path, target)

    return write_and_read


@pytest.mark.parametrize("text", [CLEAN, GTI])
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: "My scene, take 2\n\n" + text.replace("\n", "  # note\n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace(" ", ";"),
        str.upper,
    ],
)
def test_formatting_variants_give_the_same_scene(read_text, text, transform):
    expected, actual = read_text(text), read_text(transform(text))
    np.testing.assert_array_equal(actual.poses, expected.poses)
    assert (actual.target, actual.target_color) == (expected.target, expected.target_color)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("arch", "sphere"), "line 3: unknown shape 'sphere'"),
        (CLEAN.replace("0.6", "0,6"), "line 3: 7 numbers"),
        (CLEAN.replace("0.6", "nan"), "line 3: 'nan' is not a finite"),
        (CLEAN.replace("0.6", "600"), "line 3: .* meters"),
        (CLEAN.replace("mass=0.2", "target"), "line 3: a second target"),
        (CLEAN.replace("mass=0.2", "mass=-1"), "line 3: mass takes one positive"),
        (CLEAN.replace("scene 1", "scene 3"), "line 1: .* formats 1 and 2"),
        ("cube 0.6 0 0.025 0 0 0\n" + CLEAN, "line 1: an object above the header"),
        ("Title\nmug.stl 0.6 0 0.025\n" + CLEAN, "line 2: an object above the header"),
        (CLEAN + "target visible\n", "line 2: a second target"),
        (CLEAN + "cube 0.5 0 0.025 0 0 0\n", "line 4: in the same place as line 2"),
        (CLEAN + "cube 0.5 0 0.5 0 0 0\n" * 200, "past the limit of 200"),
        (GTI.replace("4.obj", "5.obj"), "line 1: unknown mesh"),
        (GTI.replace(" 0 0 0\n", "\n"), "line 1: 5 fields"),
        ("", "no object"),
    ],
)
def test_an_error_names_the_file_line_and_cause(read_text, text, message):
    with pytest.raises(InputError, match=rf"mine\.txt.*{message}"):
        read_text(text)


@settings(max_examples=300)
@given(
    st.sampled_from([CLEAN, GTI, VPG]),
    st.integers(0, 100),
    st.integers(0, 6),
    st.text("019.-e=x#'\" ,\n\0nai", max_size=5),
)
def test_a_corrupted_file_gives_finite_poses_or_an_input_error(read_text, text, start, length, noise):
    with contextlib.suppress(InputError):
        assert np.isfinite(read_text(text[:start] + noise + text[start + length :]).poses).all()


def test_the_target_index_counts_blocks_outside_the_workspace(read_text):
    scene = read_text(VPG, target=2)
    assert (len(scene.bodies), scene.target) == (1, 0)
    with pytest.raises(InputError, match="line 1: the target lies outside"):
        read_text(VPG, target=0)


@given(st.sampled_from([packed, pile]), st.integers(0, 10**6))
@settings(max_examples=10)
def test_write_scene_and_read_scene_round_trip(tmp_path_factory, generator, seed):
    scene, path = generator(np.random.default_rng(seed)), str(tmp_path_factory.mktemp("scenes") / "scene.txt")
    write_scene(scene, path)
    assert read_scene(path).target == scene.target
    for written, actual in zip(scene.bodies, read_scene(path).bodies, strict=True):
        np.testing.assert_allclose(actual.vertices, written.vertices, atol=1e-5)


def test_published_scenes_fit_the_workspace_with_a_unique_target_color(public_data):
    cases = build_file_cases(sorted(public_data.glob("gti/*-*.txt")))
    assert len(cases) == 12
    for seed, case in enumerate(cases):
        scene = assign_colors(case.source, np.random.default_rng(seed))
        matching_indices = [
            index
            for index, body in enumerate(scene.bodies)
            if body.color == TARGET_COLORS[scene.target_color]
        ]
        assert matching_indices == [scene.target]
        assert Workspace().contains(case.draw(seed)[0].poses[:, :2]).all()


def test_a_block_rests_inside_a_concave_mesh(tmp_path, exact_task):
    boxes = [((100, 60, 10), (0, 0, -15)), ((10, 60, 40), (45, 0, 0)), ((10, 60, 40), (-45, 0, 0))]
    tray = [trimesh.creation.box(size).apply_translation(position) for size, position in boxes]
    trimesh.util.concatenate(tray).export(tmp_path / "tray.STL", file_type="stl")
    path = tmp_path / "scene.txt"
    path.write_text(
        "pushgrasp-scene 1\ntray.STL 0.5 0 0.02 0 0 0 scale=0.001\ncube 0.5 0 0.04 0 0 0 target\n"
    )
    exact_task.robot.load(read_scene(path))
    assert exact_task.robot.poses[1, 2] == pytest.approx(0.035, abs=0.004)
    scenes = [
        packed(np.random.default_rng(seed), ShapeDistribution((load_mesh(tmp_path / "tray.STL"),)))
        for seed in range(4)
    ]
    assert any(body.shape.name.endswith("tray.STL") for scene in scenes for body in scene.bodies)
    path.write_text(path.read_text().replace("scale=0.001", ""))
    with pytest.raises(InputError, match=r"line 2: .*scale=0.001"):
        read_scene(path)


@pytest.mark.parametrize(
    "content", [b"", b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", b"v 1 2\nf 9 8 7\n", bytes(range(256))]
)
def test_an_invalid_mesh_is_rejected(tmp_path, content):
    (tmp_path / "bad.obj").write_bytes(content)
    with pytest.raises(InputError, match=r"bad\.obj"):
        load_mesh(tmp_path / "bad.obj")
