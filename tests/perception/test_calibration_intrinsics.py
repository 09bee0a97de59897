"""Reading a camera's intrinsics from the files of other tools."""

import json

import cv2
import numpy as np
import pytest
import scipy.io
import yaml
from camera_files import K_TEXT, REALSENSE, K, write_file

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_intrinsics

PINHOLE_FILES = {
    "plain.txt": K_TEXT,
    "tabs.txt": K_TEXT.replace(" ", "\t").replace("\n", "\t\n\n"),
    "windows.CSV": "\ufeffCamera 2, left\r\n" + K_TEXT.replace(" ", ";").replace("\n", "\r\n"),
    "commas.csv": "# colour camera\n" + K_TEXT.replace(" ", ","),
    "printed.txt": f"Camera matrix:\n{K!r}\nDistortion:\n[0 0 0 0 0]",
    "four.txt": "615.5 616.5 321.25 238.75",
    "header.csv": "cx,cy,fx,fy\n321.25,238.75,615.5,616.5",
    "named.txt": "CX = 321.25\nCY = 238.75\nFX = 615.5\nFY = 616.5",
    "viewer.csv": "Type,Color\nResolution x,640\nResolution y,480\n"
    "Fx:,615.5\nFy:,616.5\nPPx:,321.25\nPPy:,238.75",
    "realsense.txt": "[ 640x480  p[321.25 238.75]  f[615.5 616.5]  Inverse Brown Conrady [0 0 0 0 0] ]",
    "realsense.json": json.dumps({**REALSENSE, "model": "distortion.brown_conrady", "coeffs": [0] * 5}),
    "streams.json": json.dumps({"depth": {**REALSENSE, "fx": 380}, "color": REALSENSE}),
    "list.json": json.dumps(K.tolist()),
    "open3d.json": json.dumps({"width": 640, "height": 480, "intrinsic_matrix": K.T.ravel().tolist()}),
    "camera_info.json": json.dumps({"K": K.ravel().tolist(), "D": [], "R": np.eye(3).ravel().tolist()}),
    "ros.yaml": "image_width: 640\nimage_height: 480\n"
    f"camera_matrix:\n  rows: 3\n  cols: 3\n  data: {K.ravel().tolist()}",
    "one-line.txt": "fx=615.5 fy=616.5 cx=321.25 cy=238.75",
    "spaced.txt": "fx 615.5, fy 616.5, cx 321.25, cy 238.75",
    "assigned.txt": "cx, cy, fx, fy = 321.25, 238.75, 615.5, 616.5",
    "excel.csv": K_TEXT.replace(" ", ";").replace(".", ","),
    "cout.txt": "K = [615.5, 0, 321.25;\n 0, 616.5, 238.75;\n 0, 0, 1]",
    "printed-streams.txt": "depth: [ 640x480  p[320 240]  f[380 380]  Brown Conrady [0 0 0 0 0] ]\n"
    "color: [ 640x480  p[321.25 238.75]  f[615.5 616.5]  None [0 0 0 0 0] ]",
    "offsets.json": json.dumps({"fx": 615.5, "fy": 616.5, "x_offset": 321.25, "y_offset": 238.75}),
    "autolab.intr": json.dumps({"_fx": 615.5, "_fy": 616.5, "_cx": 321.25, "_cy": 238.75, "_K": 0}),
}
D = [0.1, -0.2, 1e-05, 0.002, 0.05]
NAMED_INTRINSICS = {"fx": 615.5, "fy": 616.5, "cx": 321.25, "cy": 238.75}
COEFFICIENTS = dict(zip(("k1", "k2", "p1", "p2", "k3"), D, strict=True))
CAMERA_INFO = {
    "header": {"seq": 1, "frame_id": "camera_color_optical_frame"},
    "height": 480,
    "width": 640,
    "distortion_model": "plumb_bob",
    "D": D,
    "K": K.ravel().tolist(),
    "R": np.eye(3).ravel().tolist(),
    "P": [600, 0, 320, 0, 0, 600, 240, 0, 0, 0, 1, 0],
    "binning_x": 0,
    "binning_y": 0,
    "roi": {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False},
}
DISTORTED_FILES = {
    "coefs.json": {"camera_matrix": K.tolist(), "dist_coefs": [D]},
    "pyyaml.yaml": yaml.dump({"camera_matrix": K.tolist(), "dist_coeff": [tuple(D)]}),
    "ros1-echo.txt": "".join(
        yaml.dump({**CAMERA_INFO, "header": {"seq": seq}}, default_flow_style=None) + "---\n"
        for seq in (1, 2)
    ),
    "ros2-echo.yaml": yaml.dump({name.lower(): value for name, value in CAMERA_INFO.items()}) + "---\n",
    "ost.txt": f"# oST version 5.0 parameters\n[image]\nwidth\n640\nheight\n480\n[narrow_stereo]\n"
    f"camera matrix\n{K_TEXT}\ndistortion\n{' '.join(map(str, D))}\n\nrectification\n1 0 0\n0 1 0\n0 0 1",
    "wrapped.txt": f"mtx = {K}\ndist = [[0.1 -0.2 1e-05\n  0.002 0.05]]",
    "terms.txt": "\n".join(f"{name}: {value}" for name, value in (NAMED_INTRINSICS | COEFFICIENTS).items()),
    "nested.yaml": yaml.dump({"CameraMatrix": NAMED_INTRINSICS, "Distortion": COEFFICIENTS}),
    "numbered-model.json": {**REALSENSE, "model": 4, "coeffs": D},
    "matlab.json": {
        "IntrinsicMatrix": (K + np.outer((1, 1, 0), (0, 0, 1))).T.tolist(),
        "RadialDistortion": [0.1, -0.2, 0.05],
        "TangentialDistortion": D[2:4],
        "NumRadialDistortionCoefficients": 3,
        "ImageSize": [480, 640],
    },
}


@pytest.mark.parametrize("name", PINHOLE_FILES)
def test_pinhole_intrinsics_are_read_from_every_format(tmp_path, name):
    lens = read_intrinsics(write_file(tmp_path, name, PINHOLE_FILES[name]))
    assert np.array_equal(lens.matrix, K)
    assert lens.distortion is None


@pytest.mark.parametrize("name", DISTORTED_FILES)
def test_distortion_is_read_from_every_format(tmp_path, name):
    lens = read_intrinsics(write_file(tmp_path, name, DISTORTED_FILES[name]))
    assert (lens.matrix, lens.model) == (pytest.approx(K), "brown_conrady")
    assert lens.distortion == pytest.approx(D)


def test_ros_roi_and_binning_are_applied(tmp_path):
    roi = {"x_offset": 40, "y_offset": 20, "width": 400, "height": 300}
    lens = read_intrinsics(
        write_file(tmp_path, "a.json", {**CAMERA_INFO, "roi": roi, "binning_x": 2, "binning_y": 2})
    )
    assert lens.shape == (150, 200)
    assert lens.matrix[:2].ravel() == pytest.approx([307.75, 0, 140.625, 0, 308.25, 109.375])


@pytest.mark.parametrize(
    "content",
    [
        {**REALSENSE, "depth_scale": 0.0001},
        {"depth_scale": 0.0001, "depth": {**REALSENSE, "fx": 380}, "color": REALSENSE},
        {"intrinsic_matrix": K.T.ravel().tolist(), "depth_scale": 10000},
        {"7": {"cam_K": K.ravel().tolist(), "depth_scale": 0.1}},
        {**NAMED_INTRINSICS, "depth_scale": 0.1},
        {"depth": {**REALSENSE, "fx": 380, "depth_units": 0.0001}, "color": REALSENSE},
    ],
)
def test_depth_scale_is_converted_to_meters_per_unit(tmp_path, content):
    assert read_intrinsics(write_file(tmp_path, "camera.json", content)).depth_scale == pytest.approx(0.0001)


def test_a_mat_file_gives_the_matrix_and_depth_scale(tmp_path):
    unrelated_arrays = {
        "cls_indexes": np.arange(5),
        "poses": np.ones((3, 4, 5)),
        "vertmap": np.zeros((48, 64, 3)),
    }
    scipy.io.savemat(
        tmp_path / "meta.mat", {"intrinsic_matrix": K, "factor_depth": 10000, **unrelated_arrays}
    )
    lens = read_intrinsics(tmp_path / "meta.mat")
    assert (lens.matrix, lens.depth_scale) == (pytest.approx(K), pytest.approx(0.0001))


@pytest.mark.parametrize("suffix", ["json", "yml", "xml", "npz"])
def test_opencv_calibrations_keep_their_distortion(tmp_path, suffix):
    path, distortion = tmp_path / f"camera.{suffix}", np.array([[0.1, -0.2, 0, 0, 0.05]])
    if suffix == "npz":
        np.savez(path, mtx=K, dist=distortion)
    else:
        storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
        storage.write("camera_matrix", K)
        storage.write("dist_coeffs", distortion)
        storage.release()
    lens = read_intrinsics(path)
    assert np.allclose(lens.matrix, K)
    assert np.allclose(lens.distortion, distortion[0])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "got none"),
        (K_TEXT.replace(".", ",").replace(" ", ", "), "decimal commas"),
        ("fx: 615\nfy: 615\ncx: 319.5\ncy: 239.5\nk1: 0,12", "decimal commas"),
        ("fx 615\nfy 615\ncx 319.5\ncy 239.5\nk1 0.1z", "k1 is not a number"),
        ("fx: 615\nfy: 615\ncx: 319.5", "lacks cy"),
        ("fx,fy,cx,cy,k1\n615,615,319.5,239.5,(0.2)", "in brackets"),
        ("fx,fy,cx,cy,k1\n615,615,319.5,239.5,#N/A", "k1 is not a number"),
        ("fx,fy,cx,cy,k1\n615,615,319.5,239.5,", "header names 5"),
        ("fx: 615\nfy: 615\ncx: 319.5\ncy: 239.5\nfx: 380", "twice"),
        ({**REALSENSE, "model": 5, "coeffs": D}, "kannala_brandt4.*not supported"),
        ({**REALSENSE, "model": 3, "coeffs": [0] * 5}, "ftheta.*not supported"),
        ({**REALSENSE, "model": "none", "coeffs": D}, "contradict"),
        ({**NAMED_INTRINSICS, "model": 2, "dist": D}, "model's name"),
        ({**CAMERA_INFO, "distortion_model": "equidistant", "D": [0] * 4}, "not supported"),
        ({"camera_matrix": K.tolist(), "dist": D, "fisheye_model": 1}, "not supported"),
        ({"K": K.tolist(), "D": D[:4]}, "or a fisheye's"),
        ({**NAMED_INTRINSICS, "k1": 0.1, "k2": 0, "k3": 0, "k4": 0.2}, "or a fisheye's"),
        ({**NAMED_INTRINSICS, "RadialDistortion": [0.1, 0.2]}, "RadialDistortion may be distortion"),
        ({**NAMED_INTRINSICS, "lens": D}, "lens may be distortion"),
        ({**NAMED_INTRINSICS, "dist": D, "k1": 0.3}, "k1 may be distortion"),
        ({**NAMED_INTRINSICS, "depth_scale": 10}, "either way"),
        (K_TEXT.replace("616.5", "6l6.5"), "line 2"),
        (K_TEXT.replace("0 0 1", "0 1"), "differ in length"),
        (K_TEXT.replace("616.5", "nan"), "not finite"),
        ("1 0 0.5\n0 1 0.5\n0 0 1", "in pixels"),
        ("615 321 616 238", "differ widely"),
        ('{"fx": 615', "cannot be read"),
        ({"left": REALSENSE, "right": {**REALSENSE, "fx": 610}}, "several cameras"),
        ({**REALSENSE, "model": "kannala_brandt4"}, "not supported"),
    ],
)
def test_invalid_intrinsics_are_refused_with_the_reason(tmp_path, content, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_intrinsics(write_file(tmp_path, "camera.txt", content))


def test_an_archive_that_expands_past_the_limit_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "camera.npz", mtx=np.zeros(2_000_000))
    with pytest.raises(InputError, match="limit"):
        read_intrinsics(tmp_path / "camera.npz")


def test_the_image_shape_selects_among_several_resolutions(tmp_path):
    half_size = {name: value / 2 for name, value in REALSENSE.items()}
    path = write_file(tmp_path, "camera.json", {"full": REALSENSE, "half": half_size})
    assert read_intrinsics(path, shape=(240, 320)).matrix[0, 0] == half_size["fx"]
    with pytest.raises(InputError, match="several cameras"):
        read_intrinsics(path, shape=(720, 1280))
