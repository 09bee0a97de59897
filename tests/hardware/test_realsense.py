"""The RealSense driver and `pushgrasp capture`, on pyrealsense2's software device."""

import importlib

import numpy as np
import pytest

from pushgrasp.cells.loading import load_cell
from pushgrasp.cli.main import main
from pushgrasp.perception.capture import read_capture


def read_captured_frame(directory):
    return read_capture(*(directory / name for name in ("color.png", "depth.png", "intrinsics.json"))).frame


def test_capture_uses_depth_unit_of_device(start_robot, tmp_path):
    cell_path = start_robot()
    assert main(["capture", "--cell", str(cell_path), "--out", str(tmp_path / "frame")]) == 0
    u, v, expected = load_cell(cell_path).cameras[0].project([0.3, 0.2, 0.0])
    actual = read_captured_frame(tmp_path / "frame").depth[round(v), round(u)]
    assert actual == pytest.approx(expected, abs=0.002)


def test_capture_reads_recording(public_data, tmp_path, capsys):
    (bag,) = (public_data / "realsense").glob("*.bag")
    assert main(["capture", "--bag", str(bag), "--out", str(tmp_path)]) == 0
    frame = read_captured_frame(tmp_path)
    assert frame.color.shape == (480, 640, 3)
    assert frame.camera.intrinsics[0, 0] == pytest.approx(613.2, abs=0.1)
    assert np.isfinite(frame.depth).mean() > 0.9
    (tmp_path / "truncated.bag").write_bytes(bag.read_bytes()[:50_000])
    assert main(["capture", "--bag", str(tmp_path / "truncated.bag"), "--out", str(tmp_path / "other")]) == 2
    assert "truncated.bag is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (ImportError("libusb-1.0.so.0: cannot open shared object file"), "apt install libusb-1.0-0"),
        (ModuleNotFoundError("No module named 'pyrealsense2'"), "pip install 'pushgrasp[hardware]'"),
    ],
)
def test_library_that_cannot_be_imported_gives_remedy(tmp_path, monkeypatch, capsys, error, remedy):
    import_module = importlib.import_module

    def fail_on_pyrealsense2(name, package=None):
        if name == "pyrealsense2":
            raise error
        return import_module(name, package)

    monkeypatch.setattr(importlib, "import_module", fail_on_pyrealsense2)
    assert main(["capture", "--out", str(tmp_path)]) == 2
    assert remedy in capsys.readouterr().err
