"""Heightmaps along a tilted approach, on which the vertical samplers and maps run unchanged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numba
import numpy as np

from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import MAX_HEIGHT_MM
from pushgrasp.agents.sampling.packing import pack_masks
from pushgrasp.agents.sampling.profiles import PIXEL_MM

_MASK_NAMES = ("target", "workspace_mask", "mapped_mask", "unobserved_mask", "walls", "voids")
_MAX_TABLE_HEIGHT_MM = 3
_HEADROOM_MM, _MAX_PIVOT_LEVEL_MM = 30.0, 130.0
"""The pivot's level in a projection is its height plus the first value, and at most the second, so that
the sloping table and the surrounding objects stay within the range of uint8."""


@dataclass(frozen=True, eq=False)
class Projection:
    """A local heightmap seen along one approach direction."""

    local: LocalHeightmap
    """Heights are measured along the frame's z axis. The table is an obstacle, but has no observed height."""
    world_from_frame: np.ndarray
    """(4, 4). The frame's z axis opposes the approach, and its x axis points to where the gripper leans."""
    tilt: float
    """Degrees from vertical."""


def project_heightmaps(
    local: LocalHeightmap, directions: Iterable[tuple[float, float]]
) -> Iterator[Projection]:
    """Project `local` for each of `directions`: a tilt in degrees, toward an azimuth in radians.

    Each pixel is treated as a solid column. The top of the target stays at the image's center.
    """
    target_heights = local.estimated_height_mm[local.target.view(bool)]
    pivot_height = float(target_heights.mean()) if len(target_heights) else 0.0
    pivot_level = min(pivot_height + _HEADROOM_MM, _MAX_PIVOT_LEVEL_MM)
    is_object = local.observed_height_mm > local.floor_height_mm + _MAX_TABLE_HEIGHT_MM
    flags = pack_masks(is_object, *(getattr(local, name) for name in _MASK_NAMES))
    attributes = np.dstack([local.color, flags]).view(np.uint32)[..., 0]
    for tilt, azimuth in directions:
        angle = np.radians(tilt)
        height, pixels = _project_columns(
            local.max_height_mm, attributes, angle, azimuth, pivot_height, pivot_level
        )
        channels = pixels[..., None].view(np.uint8)
        flags = np.asarray(cv2.extractChannel(channels, 3), np.uint8)
        projected = LocalHeightmap(
            center=local.center,
            observed_height_mm=height * (flags & 1),
            estimated_height_mm=height,
            max_height_mm=height,
            color=cv2.cvtColor(channels, cv2.COLOR_RGBA2RGB),
            **{name: (flags & (2 << bit) > 0).view(np.uint8) for bit, name in enumerate(_MASK_NAMES)},
        )
        lean, up = np.array([np.cos(azimuth), np.sin(azimuth), 0.0]), np.array([0.0, 0.0, 1.0])
        x_axis, z_axis = np.cos(angle) * lean - np.sin(angle) * up, np.sin(angle) * lean + np.cos(angle) * up
        origin = np.append(local.center, pivot_height / 1000) - z_axis * pivot_level / 1000
        transform = np.eye(4)
        transform[:3] = np.column_stack([x_axis, (-lean[1], lean[0], 0.0), z_axis, origin])
        yield Projection(projected, transform, tilt)


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _project_columns(
    height: np.ndarray,
    attributes: np.ndarray,
    tilt: float,
    azimuth: float,
    pivot_height: float,
    pivot_level: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (S, S) uint8 projected heights, and the uint32 `attributes` of their sources, or 0.

    `tilt` and `azimuth` are radians, and heights are millimeters. Each output row is a z-buffer over the tops
    and the exposed sides of the columns on one line of `height` along `azimuth`.
    """
    size = len(height)
    center = (size - 1) / 2
    cos, sin, cos_azimuth, sin_azimuth = np.cos(tilt), np.sin(tilt), np.cos(azimuth), np.sin(azimuth)
    projected, sources = np.zeros((size, size), np.uint8), np.zeros((size, size), np.uint32)
    heights, values = height.ravel(), attributes.ravel()
    depth_buffer, tops = np.empty(size, np.float32), np.zeros(size + 1)
    indices, firsts, stops = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.int32)
    for row in range(size):
        # The arithmetic has loops of its own, without branches, so that it is vectorized.
        across = row - center
        for step in range(size):
            x = np.int32(center + (step - center) * cos_azimuth - across * sin_azimuth + 1.5) - 1
            y = np.int32(center + (step - center) * sin_azimuth + across * cos_azimuth + 1.5) - 1
            indices[step] = y * size + x if (x >= 0) & (x < size) & (y >= 0) & (y < size) else -1
        for step in range(size):
            tops[step] = heights[np.uint32(indices[step])] if indices[step] >= 0 else 0
        for step in range(size):
            along, rise = step - center, (tops[step] - pivot_height) / PIXEL_MM
            base_rise = (min(tops[step + 1], tops[step]) - pivot_height) / PIXEL_MM
            firsts[step] = max(np.ceil(center + (along - 0.5) * cos - rise * sin - 0.25), 0.0)
            stop = np.floor(center + (along + 0.5) * cos - base_rise * sin + 0.25) + 1
            stops[step] = min(max(stop, 0.0), size) * (indices[step] >= 0)
        depth_buffer[:] = -1e4
        for remaining in range(size):
            source = np.uint32(size - 1 - remaining)
            along, rise = source - center, (tops[source] - pivot_height) / PIXEL_MM
            face = along + 0.5
            for column in range(np.uint32(firsts[source]), np.uint32(stops[source])):
                # The ray through this pixel meets the column's side at the lower of these two heights.
                hit = min((face * cos - (column - center - 0.25)) / sin, rise)
                level = pivot_level + PIXEL_MM * ((along if hit == rise else face) * sin + hit * cos)
                if level > depth_buffer[column]:
                    depth_buffer[column], sources[row, column] = level, values[np.uint32(indices[source])]
                    projected[row, column] = (
                        MAX_HEIGHT_MM
                        if tops[source] >= MAX_HEIGHT_MM
                        else min(max(level + 0.5, 0), MAX_HEIGHT_MM)
                    )
    return projected, sources
