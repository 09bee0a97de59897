"""`select`: the mask of the object that a click, a box or a text specifies in one frame."""

import functools

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.core.errors import InputError
from pushgrasp.perception.capture import normalize_frame, validate_click
from pushgrasp.perception.object_selector import MAX_OBJECT_EXTENT, ObjectSelector, create_selector
from pushgrasp.perception.text_matching import match_text


def select(
    frame: Frame, click: ArrayLike | None = None, box: ArrayLike | None = None, *, text: str | None = None
) -> np.ndarray:
    """Return the (H, W) bool mask of one object. The camera's pose is not used.

    The first call downloads the models that it needs, or raises `BackendError`. Further calls on the same
    frame reuse its embeddings.

    Args:
        frame: An undistorted frame with depth in meters.
        click: A pixel (u, v) on the object; u is the column and v the row.
        box: Two opposite corners (u0, v0, u1, v1) around the object.
        text: A description of the object. The mask is all false if nothing matches. If several objects
            match equally, a warning gives their pixels, and the mask is that of the highest score.
    """
    if sum(prompt is not None for prompt in (click, box, text)) != 1:
        raise InputError("specify the target by exactly one of click, box and text")
    if text is not None:
        matches = match_text(frame, text)
        return matches[0].mask if matches else np.zeros(np.shape(frame.depth)[:2], bool)
    frame = normalize_frame(frame, posed=False)
    shape = frame.depth.shape
    pixels = _parse_click(click, shape) if box is None else _parse_box(box, shape)
    selector = _get_selector(
        frame.color.tobytes(), frame.depth.tobytes(), frame.camera.intrinsics.tobytes(), shape
    )
    mask = selector.segment_click(pixels) if box is None else selector.segment_box(pixels)
    location = "under the click" if box is None else "in the box"
    if not mask.any():
        raise InputError(f"no object was found {location}")
    if (extent := selector.measure_extent(mask)) > MAX_OBJECT_EXTENT:
        raise InputError(
            f"the surface {location} spans {extent:.2f} m: it is the table or a wall, "
            "or the depth scale is wrong"
        )
    return mask


@functools.lru_cache(maxsize=1)
def _get_selector(color: bytes, depth: bytes, intrinsics: bytes, shape: tuple[int, int]) -> ObjectSelector:
    """Return a selector that is cached by content, because a camera driver may reuse its buffers."""
    frame = Frame(
        Camera(np.frombuffer(intrinsics).reshape(3, 3), np.eye(4), shape),
        np.frombuffer(color, np.uint8).reshape(*shape, 3),
        np.frombuffer(depth, np.float32).reshape(shape).copy(),
    )
    return create_selector(frame)


def _parse_click(click: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    u, v = pixel = _parse_numbers("click", click, 2)
    validate_click((u, v), shape)
    return pixel


def _parse_box(box: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (2, 2) top-left and bottom-right pixels (u, v) of `box`, clipped to the image."""
    rows, columns = shape
    corners = np.sort(_parse_numbers("box", box, 4).reshape(2, 2), axis=0).clip(0, (columns - 1, rows - 1))
    if not np.ptp(corners, axis=0).min() >= 2:
        raise InputError(
            f"the box is empty, or outside the {columns}×{rows} image: give opposite corners, as U0 V0 U1 V1"
        )
    return corners


def _parse_numbers(name: str, value: ArrayLike | None, count: int) -> np.ndarray:
    try:
        return np.asarray(value, float).reshape(count)
    except TypeError, ValueError:
        raise InputError(f"{name} must be {count} numbers, got {value!r}") from None
