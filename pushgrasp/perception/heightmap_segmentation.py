"""Segments a heightmap into objects by discontinuities of height and color."""

import cv2
import numpy as np

MIN_SEGMENT_HEIGHT, MIN_SEGMENT_AREA = 0.01, 1.5e-4
"""The minimum height of an object in meters, and its minimum area in square meters."""
MAX_HEIGHT_STEP, MAX_CHROMATICITY_STEP, MAX_LOG_BRIGHTNESS_STEP = 0.008, 0.035, 0.33
"""The largest steps between adjacent pixels of one object, in meters, chromaticity and log brightness."""
MAX_SEGMENTS = 254


def segment_heightmap(height: np.ndarray, color: np.ndarray, resolution: float) -> np.ndarray:
    """Return (H, W) uint8 labels: from 1 for each segment, and 0 for the background.

    `height` is float32 meters without NaN, and `resolution` is meters per pixel.
    """
    channels = [channel.astype(np.float32) + 1 for channel in cv2.split(color)]
    brightness = channels[0] + channels[1] + channels[2]
    cues = [(height, MAX_HEIGHT_STEP), (np.log(brightness), MAX_LOG_BRIGHTNESS_STEP)]
    foreground = height > MIN_SEGMENT_HEIGHT
    smooth = foreground.copy()
    for image, max_step in [*cues, *((channel / brightness, MAX_CHROMATICITY_STEP) for channel in channels)]:
        smooth &= cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) <= max_step
    _, components, stats, _ = cv2.connectedComponentsWithStats(smooth.view(np.uint8), connectivity=4)
    is_large = np.append(False, stats[1:, cv2.CC_STAT_AREA] * resolution**2 >= MIN_SEGMENT_AREA)
    new_labels = is_large.cumsum()
    labels = (
        (new_labels * (is_large & (new_labels <= MAX_SEGMENTS)))
        .astype(np.uint8)
        .take(np.asarray(components, np.int32))
    )
    # Pixels on discontinuities and steep slopes take the label of an adjacent segment.
    for _ in range(3):
        dilated = cv2.dilate(labels, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
        np.copyto(labels, dilated, where=foreground & (labels == 0))
    return labels
