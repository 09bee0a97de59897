"""Reading a ZED's factory calibration."""

import pytest
from camera_files import write_file

from pushgrasp.core.errors import InputError
from pushgrasp.perception.calibration import read_intrinsics

RESOLUTIONS = {"2K": (1242, 2208), "FHD": (1080, 1920), "HD": (720, 1280), "VGA": (376, 672)}
CONF = (
    "".join(
        f"[{side}_CAM_{name}]\nfx={rows + offset}\nfy={rows}\ncx={columns / 2 + 5}\ncy={rows / 2 - 9}\nk1=0\n"
        for name, (rows, columns) in RESOLUTIONS.items()
        for side, offset in (("LEFT", 1), ("RIGHT", 2))
    )
    + "[STEREO]\nBaseline=120\n"
)


@pytest.mark.parametrize("shape", RESOLUTIONS.values())
def test_the_left_camera_at_the_image_resolution_is_selected(tmp_path, shape):
    lens = read_intrinsics(write_file(tmp_path, "SN1.conf", CONF.replace("\n", "\r\n")), shape=shape)
    assert lens.matrix[0].tolist() == [shape[0] + 1, 0, shape[1] / 2 + 5]


@pytest.mark.parametrize(
    ("content", "shape", "expected_message"),
    [
        (CONF.replace("k1=0", "k1=-0.17"), (720, 1280), "raw, distorted image.*left_cam"),
        (CONF + "[LEFT_DISTO]\nk1=0.3", (720, 1280), "raw, distorted image"),
        (CONF, None, "several resolutions"),
        (CONF + "[STEREO]", (720, 1280), "not a readable ZED"),
    ],
    ids=["distorted", "rational-model", "no-shape", "duplicate-section"],
)
def test_an_unusable_calibration_is_refused_with_the_reason(tmp_path, content, shape, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_intrinsics(write_file(tmp_path, "SN1.conf", content), shape=shape)
