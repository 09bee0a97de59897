"""The per-frame data of the mask tracker: world points, color histograms and SAM masks."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from pushgrasp.core.camera import Frame
from pushgrasp.perception.change_detection import compute_color_features
from pushgrasp.perception.object_selector import ObjectSelector, find_window
from pushgrasp.perception.point_cloud import backproject_depth

MIN_PIXEL_COUNT = 20
"""A smaller region is treated as noise."""
MIN_OBJECT_HEIGHT = 0.003
"""A point below this many meters belongs to the table."""
DEPTH_TOLERANCE = 0.008
"""The maximum disagreement between two cameras on a point's depth, in meters."""
WINDOW_MARGIN = 0.09
"""The margin in meters around a region of interest that SAM encodes with it."""
ENCODER_PIXEL_COUNT = 352**2
"""The area to which that window is resized."""
_BIN_COUNTS = np.array([28, 28, 10])
_FEATURE_MIN, _FEATURE_MAX = np.array([[0, 0, 3.5], [0.84, 0.84, 6.7]], np.float32)


class Detection(NamedTuple):
    """A mask in one frame, with the descriptors that identify its object in another."""

    mask: np.ndarray
    """(H, W) bool."""
    centroid: np.ndarray
    """(3,) meters in the world frame."""
    area: float
    """Square meters, perpendicular to the line of sight."""
    histogram: np.ndarray
    """The flattened, normalized histogram of `compute_color_features`."""


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the (H, W) bool `mask` dilated by `radius` pixels."""
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).view(bool)


def find_innermost_pixel(mask: np.ndarray) -> tuple[int, int]:
    """Return the pixel (u, v) of the (H, W) bool `mask` that is farthest from its boundary."""
    distance = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    row, column = divmod(int(distance[1:-1, 1:-1].argmax()), mask.shape[1])
    return column, row


class FrameFeatures:
    """Lazily computed features of a frame whose world has the table at z = 0."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self._selector: ObjectSelector | None = None

    @cached_property
    def points(self) -> np.ndarray:
        """(H, W, 3) meters in the world frame; NaN where depth is missing."""
        pose = self.frame.camera.world_from_camera.astype(np.float32)
        return cv2.transform(backproject_depth(self.frame), pose[:3])

    @cached_property
    def foreground(self) -> np.ndarray:
        """(H, W) bool: the pixels above the table."""
        return self.points[..., 2] > MIN_OBJECT_HEIGHT

    @cached_property
    def bin_indices(self) -> np.ndarray:
        """(H, W) the histogram bin of each pixel."""
        fractions = (compute_color_features(self.frame.color) - _FEATURE_MIN) / (_FEATURE_MAX - _FEATURE_MIN)
        strides = (_BIN_COUNTS[1] * _BIN_COUNTS[2], _BIN_COUNTS[2], 1)
        return (fractions * _BIN_COUNTS).astype(int).clip(0, _BIN_COUNTS - 1) @ strides

    def compute_histogram(self, mask: np.ndarray) -> np.ndarray:
        """Return the smoothed, normalized and flattened color histogram of the pixels in `mask`."""
        counts = np.bincount(self.bin_indices[mask], minlength=_BIN_COUNTS.prod()).astype(np.float32)
        return gaussian_filter(counts.reshape(_BIN_COUNTS), (0.6, 0.6, 1.0)).ravel() / max(counts.sum(), 1)

    def describe_mask(self, mask: np.ndarray) -> Detection:
        """Return the descriptors of `mask`, which must contain a pixel with depth."""
        pixel_sizes = self.frame.depth[mask] / self.frame.camera.intrinsics[0, 0]
        centroid = np.nanmean(self.points[mask], axis=0)
        return Detection(mask, centroid, np.nansum(pixel_sizes**2), self.compute_histogram(mask))

    def project_visible_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and columns of those (N, 3) world `points` that are visible in this frame."""
        u, v, depth = np.nan_to_num(self.frame.camera.project(points), nan=-1).T
        row_count, column_count = self.frame.depth.shape
        in_image = (u > 0) & (u < column_count - 1) & (v > 0) & (v < row_count - 1)
        rows, columns = np.rint([v[in_image], u[in_image]]).astype(int)
        is_visible = np.abs(self.frame.depth[rows, columns] - depth[in_image]) < DEPTH_TOLERANCE
        return rows[is_visible], columns[is_visible]

    def encode_window(self, mask: np.ndarray) -> ObjectSelector:
        """Encode the window of the frame around the (H, W) `mask`, unless a window is already encoded."""
        if self._selector is None:
            distance = np.nanmedian(self.frame.depth[mask])
            margin = round(WINDOW_MARGIN * self.frame.camera.intrinsics[0, 0] / distance)
            window = find_window(mask, margin)
            shape = np.array(mask[window].shape)
            scale = np.sqrt(ENCODER_PIXEL_COUNT / shape.prod())
            rows, columns = 32 * np.rint(shape * scale / 32).astype(int).clip(2)
            self._selector = ObjectSelector(self.frame, (int(rows), int(columns)), window)
        return self._selector

    def segment_object(self, seed: np.ndarray) -> np.ndarray:
        """Return the (H, W) bool mask of the object at the center of the mask `seed`, which has depth."""
        mask = self.encode_window(seed).segment_click(find_innermost_pixel(seed))
        return mask & ~(self.points[..., 2] < MIN_OBJECT_HEIGHT)


def complete_masks(features: Sequence[FrameFeatures], masks: dict[int, np.ndarray]) -> list[np.ndarray]:
    """Return the object's mask in every camera, given its `masks` in some, by camera index."""
    source = max(masks, key=lambda index: np.count_nonzero(masks[index]))
    return [
        masks[index] if index in masks else _transfer_mask(features[source], masks[source], destination)
        for index, destination in enumerate(features)
    ]


def _transfer_mask(source: FrameFeatures, mask: np.ndarray, destination: FrameFeatures) -> np.ndarray:
    """Return the mask in `destination` of the object that has `mask` in `source`."""
    projected = np.zeros(destination.frame.depth.shape, np.uint8)
    projected[destination.project_visible_points(source.points[mask])] = 1
    kernel = np.ones((3, 3), np.uint8)
    cleaned = cv2.morphologyEx(cv2.morphologyEx(projected, cv2.MORPH_CLOSE, kernel), cv2.MORPH_OPEN, kernel)
    seed = cleaned.view(bool) & destination.foreground
    if np.count_nonzero(seed) < MIN_PIXEL_COUNT:
        return seed
    segment = destination.segment_object(seed)
    # The points that both cameras see must belong to the object in both.
    is_consistent = dilate_mask(mask, 3)[source.project_visible_points(destination.points[segment])]
    return seed | segment if is_consistent.sum() > 0.8 * len(is_consistent) else seed
