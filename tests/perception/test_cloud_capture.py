import json

import numpy as np
import pytest
from PIL import Image
from pypcd4 import Encoding, PointCloud
from rendered_frames import TARGET_XY, render_bodies

from pushgrasp import Camera, InputError, observe, project_point_cloud, read_point_cloud
from pushgrasp.cli.predict import Options, run
from pushgrasp.perception.cloud_files import read_cloud_file
from pushgrasp.perception.point_cloud import backproject_depth

CAMERA = Camera.looking_at((0.8, 0.1, 0.6), (0.5, 0, 0), (0, 0, 1), focal=400, shape=(150, 200))
POSE = CAMERA.world_from_camera
TARGET_TOP = np.append(TARGET_XY, 0.05)


@pytest.fixture(scope="module")
def frame():
    frame = render_bodies(camera=CAMERA)
    frame.depth[::7, ::9] = np.nan
    return frame


def write_ply(path, points, colors, encoding="binary_little_endian"):
    columns = dict(zip("xyz", points.reshape(-1, 3).T.astype(np.float32), strict=True))
    if colors is not None:
        columns |= dict(zip(("red", "green", "blue"), colors.reshape(-1, 3).T, strict=True))
    records = np.rec.fromarrays(list(columns.values()), names=list(columns))
    properties = "".join(f"property {'float' if name in 'xyz' else 'uchar'} {name}\n" for name in columns)
    with path.open("wb") as file:
        file.write(f"ply\nformat {encoding} 1.0\nelement vertex {len(records)}\n".encode())
        file.write(f"{properties}end_header\n".encode())
        if encoding == "ascii":
            np.savetxt(file, records, "%.9g")
        else:
            file.write(
                records.astype(records.dtype.newbyteorder(">" if "big" in encoding else "<")).tobytes()
            )


def write_pcd(path, points, colors, encoding="binary"):
    columns = dict(zip("xyz", points.reshape(-1, 3).T.astype(np.float32), strict=True))
    if colors is not None:
        packed = (colors.reshape(-1, 3) @ (65536, 256, 1)).astype(np.uint32)
        columns["rgb"] = packed if encoding == "ascii" else packed.view(np.float32)
    arrays = list(columns.values())
    cloud = PointCloud.from_points(arrays, list(columns), [array.dtype for array in arrays])
    if points.ndim == 3:
        cloud.metadata = cloud.metadata.derive(height=points.shape[0], width=points.shape[1])
    cloud.save(path, Encoding(encoding))


def assert_target_is_the_cube(capture, mask):
    observation = observe(capture.frame, mask, posed=capture.posed).view
    assert np.median(observation.height[observation.target]) == pytest.approx(0.05, abs=0.002)
    assert np.count_nonzero(observation.target) * 0.002**2 == pytest.approx(0.05**2, rel=0.25)
    if capture.posed:
        assert observation.target_centre == pytest.approx(TARGET_XY, abs=0.004)


@pytest.mark.parametrize("has_color", [True, False])
@pytest.mark.parametrize(
    ("suffix", "encoding"),
    [
        *((".ply", encoding) for encoding in ("ascii", "binary_little_endian", "binary_big_endian")),
        *((".pcd", encoding) for encoding in ("ascii", "binary", "binary_compressed")),
    ],
)
def test_file_round_trips_and_a_truncated_one_is_refused(tmp_path, frame, suffix, encoding, has_color):
    points, colors = backproject_depth(frame)[60:80, 90:120], frame.color[60:80, 90:120]
    path = tmp_path / f"cloud{suffix}"
    (write_ply if suffix == ".ply" else write_pcd)(path, points, colors if has_color else None, encoding)
    actual_points, actual_colors = read_cloud_file(path)
    shape = points.shape if suffix == ".pcd" else (-1, 3)
    np.testing.assert_allclose(actual_points, points.reshape(shape), atol=1e-6)
    np.testing.assert_array_equal(actual_colors, colors.reshape(shape) if has_color else None)
    content = path.read_bytes()
    for length in (0, 40, len(content) // 2, content.rfind(b"\n", 0, -100) + 1):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="is not a valid P"):
            read_cloud_file(path)


def test_organized_cloud_reproduces_its_frame(frame):
    capture = project_point_cloud(backproject_depth(frame), frame.color, POSE)
    np.testing.assert_allclose(capture.frame.camera.intrinsics, CAMERA.intrinsics, atol=1e-3)
    np.testing.assert_array_equal(capture.frame.depth, frame.depth)
    np.testing.assert_array_equal(capture.frame.color, frame.color)


@pytest.mark.parametrize(
    ("points_frame", "pose", "scale"), [("camera", None, 1), ("opengl", POSE, 1), ("world", POSE, 0.001)]
)
def test_shuffled_cloud_without_color_gives_the_target(frame, points_frame, pose, scale):
    order = np.random.default_rng(0).permutation(frame.depth.size)
    points = backproject_depth(frame).reshape(-1, 3)[order]
    transform = {"camera": np.eye(4), "opengl": np.diag([1, -1, -1, 1]), "world": POSE}[points_frame]
    points = (points @ transform[:3, :3].T + transform[:3, 3]) / scale
    capture = project_point_cloud(points, pose=pose, points_frame=points_frame, scale=scale)
    mask = capture.project_mask(frame.objects.ravel()[order] == 0)
    assert_target_is_the_cube(capture, mask)
    target_point = (transform @ np.linalg.solve(POSE, np.append(TARGET_TOP, 1)))[:3] / scale
    assert capture.locate_point(target_point) == pytest.approx(CAMERA.project(TARGET_TOP)[:2], abs=1.5)
    with pytest.raises(InputError, match="from the nearest visible point"):
        capture.locate_point(target_point + 5 / scale)


def test_hidden_points_of_a_fused_cloud_do_not_show_through():
    rng = np.random.default_rng(0)
    table = np.pad(rng.uniform(-0.15, 0.15, (22_500, 2)), ((0, 0), (0, 1))) + np.append(TARGET_XY, 0)
    faces = rng.uniform(-0.025, 0.025, (3750, 3))
    faces[np.arange(3750), np.arange(3750) % 3] = np.resize([0.025, -0.025], 3750)
    points = np.vstack([table, faces + np.append(TARGET_XY, 0.025)])
    capture = project_point_cloud(points, pose=POSE, points_frame="world")
    assert_target_is_the_cube(capture, capture.project_mask(np.arange(len(points)) >= len(table)))


@pytest.mark.parametrize(
    ("factor", "options", "message"),
    [
        (1000, {}, "unit seems wrong"),
        (100, {"points_frame": "world", "pose": POSE}, "unit seems wrong"),
        (1, {"scale": 0.001}, "unit seems wrong"),
        (1, {"points_frame": "world"}, "needs the camera's --pose"),
        (-1, {}, "0% of the points are in front of the camera"),
        (0, {}, "has 0 valid points"),
        (1, {"colors": np.zeros((150, 200, 3))}, "colors must be uint8"),
    ],
)
def test_invalid_cloud_raises_input_error(frame, factor, options, message):
    with pytest.raises(InputError, match=message):
        project_point_cloud(factor * backproject_depth(frame), **options)


def test_predict_reads_a_cloud_with_a_point_mask_or_an_image_mask(tmp_path, frame):
    write_ply(tmp_path / "cloud.ply", backproject_depth(frame), frame.color)
    write_pcd(tmp_path / "cloud.pcd", backproject_depth(frame), frame.color)
    np.save(tmp_path / "labels.npy", frame.objects.ravel() + 1)
    Image.fromarray(frame.objects == 0).save(tmp_path / "mask.png")
    np.savetxt(tmp_path / "pose.txt", POSE)
    np.savetxt(tmp_path / "intrinsics.txt", CAMERA.intrinsics)

    def predict_position(cloud, **options):
        options |= {"pose": tmp_path / "pose.txt", "agent": "rendered_frames:TargetCenterPolicy", "top": 2}
        run(Options(tmp_path / "out", points=tmp_path / cloud, **options))
        return json.loads((tmp_path / "out" / "action.json").read_text())["candidates"][0]["position"]

    expected, mask = pytest.approx([*TARGET_XY, 0.02], abs=0.004), tmp_path / "mask.png"
    assert predict_position("cloud.ply", mask=tmp_path / "labels.npy", mask_label=1) == expected
    assert predict_position("cloud.ply", mask=mask, intrinsics=tmp_path / "intrinsics.txt") == expected
    assert predict_position("cloud.pcd", mask=mask) == expected
    with pytest.raises(InputError, match="--click and --box need --intrinsics"):
        predict_position("cloud.ply", click=(100, 75))
    with pytest.raises(InputError, match="--points replaces --color and --depth"):
        predict_position("cloud.ply", mask=mask, color=mask)
    with pytest.raises(InputError, match="cannot read"):
        read_point_cloud(tmp_path / "missing.ply")
