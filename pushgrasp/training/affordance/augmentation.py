"""Label-preserving augmentation of a batch of crops."""

import cv2
import numba
import numpy as np

from pushgrasp.core.action import PUSH
from pushgrasp.training.affordance.replay import Rows

MAX_SHIFT_PIXELS = 3
COLOR_DROPOUT, TEXTURE_PROBABILITY = 0.2, 0.3
"""The fractions of the crops that lose their color, and that gain color edges where no object ends."""
_MAX_TABLE_HEIGHT_MM = 8


def augment_batch(batch: Rows, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the crops and their labels' pixels, mirrored and shifted at random, with perturbed color."""
    crops, pixels, is_used = batch["crops"], batch["pixels"].astype(np.int64), batch["weights"][..., None] > 0
    count, size = crops.shape[:2]
    is_mirrored = rng.random((count, 1, 2)) < 0.5
    # Mirroring the columns would reverse a push.
    is_mirrored[:, 0, 1] &= ~(is_used[..., 0] & (pixels[..., 0] == PUSH)).any(axis=1)
    positions = np.where(is_mirrored, size - 1 - pixels[..., 1:], pixels[..., 1:])
    shifts = rng.integers(-MAX_SHIFT_PIXELS, MAX_SHIFT_PIXELS + 1, (count, 2)).clip(
        -positions.min(axis=1, where=is_used, initial=size),
        size - 1 - positions.max(axis=1, where=is_used, initial=0),
    )[:, None]
    pixels[..., 1:] = (positions + shifts) * is_used
    sources = (np.arange(size)[:, None] - shifts).clip(0, size - 1)
    uniform, color_order = rng.random(count), rng.permuted(np.tile(np.arange(3), (count, 1)), axis=1)
    keeps_color = np.greater_equal(uniform, COLOR_DROPOUT)
    augmented = _resample_crops(
        crops, np.where(is_mirrored, size - 1 - sources, sources), color_order, keeps_color
    )
    for index in np.flatnonzero(uniform > 1 - TEXTURE_PROBABILITY):
        patches = cv2.resize(rng.normal(-0.3, 1, (size // 8, size // 8)), (size, size))
        _add_texture(
            augmented[index], patches, rng.random((size, size), np.float32), rng.uniform(100, 255, 3)
        )
    return augmented, pixels


@numba.njit(cache=True, nogil=True)
def _resample_crops(
    crops: np.ndarray, sources: np.ndarray, color_order: np.ndarray, keeps_color: np.ndarray
) -> np.ndarray:
    """Gather (B, S, S, C) `crops` at (B, S, 2) source rows and columns, and (B, 3) color channels."""
    resampled = np.zeros_like(crops)
    count, size, _, channel_count = crops.shape
    for index in range(count):
        for row in range(size):
            source_row, output_row = crops[index, sources[index, row, 0]], resampled[index, row]
            for column in range(size):
                source = sources[index, column, 1]
                for channel in range(3 * keeps_color[index]):
                    output_row[column, channel] = source_row[source, color_order[index, channel]]
                for channel in range(3, channel_count):
                    output_row[column, channel] = source_row[source, channel]
    return resampled


@numba.njit(cache=True, nogil=True)
def _add_texture(crop: np.ndarray, patches: np.ndarray, noise: np.ndarray, color: np.ndarray) -> None:
    """Add contrast of `color` to the objects of `crop`, in place, where `patches` is positive."""
    for row, column in np.ndindex(patches.shape):
        if patches[row, column] > 0 and crop[row, column, 3] > _MAX_TABLE_HEIGHT_MM:
            strength = min(patches[row, column], 1.0) * noise[row, column]
            for channel in range(3):
                crop[row, column, channel] = max(crop[row, column, channel], int(strength * color[channel]))
