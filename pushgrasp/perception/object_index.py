"""Keeps the masks and embeddings of the objects that each camera sees, until they move."""

from typing import NamedTuple

import cv2
import numpy as np

from pushgrasp.core.camera import Camera, Frame
from pushgrasp.perception.change_detection import detect_changes
from pushgrasp.perception.frame_features import dilate_mask
from pushgrasp.perception.object_selector import compute_overlap
from pushgrasp.perception.proposals import propose_objects
from pushgrasp.perception.siglip import load_siglip

MAX_CAMERA_COUNT = 8
MAX_PIXEL_COUNT = 1280 * 720
"""A larger frame is downsampled to this, as the models would not use its detail."""
MAX_CHANGED_FRACTION = 0.1
"""An object is segmented and embedded again once this fraction of its mask or its border has changed."""


class IndexedObject(NamedTuple):
    """One object in a camera's image."""

    mask: np.ndarray
    """(H, W) bool, at the resolution of `downsample_frame`."""
    embedding: np.ndarray


class _CameraState(NamedTuple):
    frame: Frame
    reference: Frame
    """`frame`, with the pixels that each object had when it was embedded, so that slow changes accumulate."""
    objects: list[IndexedObject]
    rejected: np.ndarray
    """(H, W) bool: the seeds at which SAM found no object."""


class ObjectIndex:
    """The objects in the latest frame of each camera. Cameras are identified by intrinsics and pose."""

    def __init__(self) -> None:
        self._states: dict[tuple[object, ...], _CameraState] = {}

    def find_objects(self, frame: Frame) -> list[IndexedObject]:
        """Return the objects in `frame`. Only those that changed since the last frame are embedded."""
        camera = frame.camera
        key = (camera.intrinsics.tobytes(), camera.world_from_camera.tobytes(), frame.depth.shape)
        frame, state = downsample_frame(frame), self._states.pop(key, None)
        if state is None or not _is_same_frame(frame, state.frame):
            state = _update_state(frame, state)
        self._states[key] = state
        if len(self._states) > MAX_CAMERA_COUNT:
            del self._states[next(iter(self._states))]
        return state.objects


def downsample_frame(frame: Frame) -> Frame:
    """Return `frame` with at most `MAX_PIXEL_COUNT` pixels."""
    if frame.depth.size <= MAX_PIXEL_COUNT:
        return frame
    shape = np.array(frame.depth.shape)
    rows, columns = (shape * np.sqrt(MAX_PIXEL_COUNT / frame.depth.size)).astype(int).clip(1).tolist()
    scale_v, scale_u = (rows, columns) / shape
    scaling = np.array([[scale_u, 0, (scale_u - 1) / 2], [0, scale_v, (scale_v - 1) / 2], [0, 0, 1]])
    return Frame(
        Camera(scaling @ frame.camera.intrinsics, frame.camera.world_from_camera, (rows, columns)),
        cv2.resize(frame.color, (columns, rows), interpolation=cv2.INTER_AREA),
        cv2.resize(frame.depth, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT),
    )


def _is_same_frame(first: Frame, second: Frame) -> bool:
    return np.array_equal(first.color, second.color) and np.array_equal(first.depth, second.depth, True)


def _update_state(frame: Frame, previous: _CameraState | None) -> _CameraState:
    # A camera driver may reuse its buffers for the next frame.
    frame, reference = (Frame(frame.camera, frame.color.copy(), frame.depth.copy()) for _ in range(2))
    objects: list[IndexedObject] = []
    rejected, known = np.zeros((2, *frame.depth.shape), bool)
    if previous is not None:
        changed = detect_changes(previous.reference, frame).union
        objects = [item for item in previous.objects if not _has_changed(item.mask, changed)]
        rejected = previous.rejected & ~dilate_mask(changed, 4)
        known = np.any([rejected, *(item.mask for item in objects)], axis=0)
        reference.color[known] = previous.reference.color[known]
        reference.depth[known] = previous.reference.depth[known]
    masks, newly_rejected = propose_objects(frame, known)
    if masks:
        objects += map(IndexedObject, masks, load_siglip().embed_objects(frame.color, masks), strict=True)
    return _CameraState(frame, reference, objects, rejected | newly_rejected)


def _has_changed(mask: np.ndarray, changed: np.ndarray) -> bool:
    """Return whether the object moved, or a neighbor that may have occluded it did."""
    return compute_overlap(changed, dilate_mask(mask, 3)) > MAX_CHANGED_FRACTION
