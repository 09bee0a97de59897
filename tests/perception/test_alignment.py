from dataclasses import replace

import cv2
import numpy as np
import pytest
from rendered_frames import OVERHEAD, create_box, render_bodies, render_full_bin

from pushgrasp.core.errors import InputError
from pushgrasp.perception.alignment import validate_alignment
from pushgrasp.perception.capture import read_capture
from pushgrasp.perception.tabletop import observe


def warp_depth(frame, scale, shift):
    """Return `frame` with its depth scaled about the image center and shifted by `shift` columns."""
    transform = np.array([[scale, 0, 320 * (1 - scale) + shift], [0, scale, 240 * (1 - scale)]], float)
    depth = cv2.warpAffine(frame.depth, transform, (640, 480), flags=cv2.INTER_NEAREST, borderValue=np.nan)
    return replace(frame, depth=depth)


@pytest.mark.parametrize(("scale", "shift"), [(0.63, -15), (0.63, 0), (1, 40), (1.3, 30)])
@pytest.mark.parametrize("render", [render_bodies, render_full_bin])
def test_unaligned_depth_raises_input_error(render, scale, shift):
    frame = render()
    mask = frame.objects == 0
    for prompt in ({"mask": mask}, {"click": (320, 240)}):
        with pytest.raises(InputError, match="not aligned to the color image"):
            observe(warp_depth(frame, scale, shift), **prompt)


def test_small_misregistration_is_accepted():
    frame = render_bodies()
    assert observe(warp_depth(frame, 1, 5), frame.objects == 0).view.target.any()


def test_target_without_color_edges_is_accepted():
    frame = render_bodies(create_box(), camera=OVERHEAD)
    frame.color[:] = 200
    frame.color[160:216, 350:406] = 20
    assert observe(frame, frame.objects == 0).view.target.any()


def test_real_frame_is_accepted_until_its_depth_is_warped(public_data):
    directory = public_data / "osd"
    frame = read_capture(
        *(directory / name for name in ("50.color.png", "50.depth.png", "intrinsics.txt"))
    ).frame
    validate_alignment(frame)
    with pytest.raises(InputError, match="not aligned"):
        validate_alignment(warp_depth(frame, 0.9, 25))
