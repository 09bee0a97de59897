import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp import Action, Camera, Gripper, InputError, Observation, Workspace
from pushgrasp.agents.sampling.rotations import append_half_turns, crop_to_world, rotate_image
from pushgrasp.core.camera import create_standard_cameras
from pushgrasp.core.cell import PAPER, Fixture
from pushgrasp.core.gripper import find_gripper
from pushgrasp.core.kinematics import Kinematics
from pushgrasp.scenes.scene import Scene
from pushgrasp.scenes.shapes import BLOCKS
from pushgrasp.sim.rendering import TriangleScene, render_frame

coordinates = st.floats(-2, 2)


@given(coordinates, coordinates, st.floats(0.0005, 0.01), st.integers(0, 99), st.integers(0, 149))
def test_pixel_and_world_coordinates_round_trip(x, y, resolution, row, column):
    workspace = Workspace((x, x + 150 * resolution), (y, y + 100 * resolution), resolution)
    point = workspace.to_world((row, column))
    assert workspace.shape == (100, 150)
    assert workspace.contains(point)
    assert workspace.to_cell(point).tolist() == [row, column]
    assert point[0] == pytest.approx(x + (column + 0.5) * resolution)


def test_an_unreachable_point_is_rejected():
    with pytest.raises(InputError, match="cannot reach"):
        Kinematics.from_cell(PAPER).solve_joints((1.5, 0, 0), 0)


@given(st.integers(0, 15), st.integers(0, 31), st.integers(0, 31))
def test_crop_to_world_inverts_the_rotated_crop(rotation, row, column):
    y, x = np.indices((64, 64), dtype=np.float32) - 31.5
    actual = append_half_turns(rotate_image(np.dstack([x, y]), 32, 1))[rotation, row, column]
    np.testing.assert_allclose(
        actual, crop_to_world(np.zeros(2), 1.0, 32, (rotation, row, column)), atol=0.05
    )


def test_blocks_have_the_published_sizes_and_the_arch_is_hollow():
    extents = {name: (1000 * shape.extent).round().tolist() for name, shape in BLOCKS.items()}
    assert extents["triangle"] == [49, 50, 93]
    assert extents["arch"] == extents["cuboid"] == [50, 50, 100]
    assert extents["cylinder"] == [50, 45, 45]
    cavity_volume = np.pi * 0.025**2 / 2 * 0.05
    assert BLOCKS["cuboid"].volume - BLOCKS["arch"].volume == pytest.approx(cavity_volume, rel=0.06)


def test_the_standard_cameras_point_at_the_workspace_center():
    overhead, oblique = create_standard_cameras(Workspace())
    for camera in (overhead, oblique):
        np.testing.assert_allclose(camera.project([0.5, 0, 0])[:2], (319.5, 239.5))
    assert oblique.world_from_camera[2, 2] == pytest.approx(-np.sqrt(0.5))


def test_a_wall_that_crosses_the_camera_plane_is_rendered():
    scene = Scene("", (), fixtures=(Fixture((-1, 0.1, 0), (1, 0.11, 0.5)),))
    frame = render_frame(
        TriangleScene.from_scene(scene), Camera.looking_at((0, 0, 0.2), (0.1, 0.1, 0.2), (0, 0, 1), 600)
    )
    assert frame.depth[240, 320] == pytest.approx(0.1 * np.sqrt(2), abs=1e-3)
    assert (frame.objects == -1).all()


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Workspace(x=(1, 0)), "low, high"),
        (lambda: Workspace(resolution=1e-6), "limit"),
        (lambda: Action("push", (0.5, 0, 0), 0, (0.7, 0, 0)), "at most 0.1"),
        (lambda: Action("grasp", (np.nan, 0, 0), 0), "finite"),
        (lambda: Gripper(opening=85), "met(re|er)s"),
        (lambda: find_gripper("claw"), "rg2, rg2-110"),
        (lambda: Observation(Workspace(), np.zeros((3, 3)), None, None), "shape"),
        (
            lambda: Observation(
                Workspace(),
                np.full((224, 224), 50.0),
                np.zeros((224, 224, 3), np.uint8),
                np.zeros((224, 224)),
            ),
            "met(re|er)s",
        ),
    ],
)
def test_invalid_values_are_rejected_with_a_message(construct, message):
    with pytest.raises(InputError, match=message):
        construct()
