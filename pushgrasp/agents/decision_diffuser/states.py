"""Decision Diffuser's compact state: a few features for each of 16 sectors around the target."""

import cv2
import numpy as np

from pushgrasp.agents.diffusion_policy.crop import extract_local_heightmap
from pushgrasp.agents.sampling.local_heightmap import LOCAL_RESOLUTION, LocalHeightmap
from pushgrasp.agents.sampling.rotations import YAWS
from pushgrasp.core.action import ROTATIONS
from pushgrasp.core.observation import Observation

CHANNELS = ("outline", "ring_1", "ring_2", "ring_3", "ring_4", "workspace", "shift", "neighbor")
"""The target's radius; the clutter in four rings; the fraction inside the workspace; the target's shift
in this direction since the episode began; and the fraction of the initial neighbor that has not moved."""
SHIFT_CHANNEL, NEIGHBOR_CHANNEL = CHANNELS.index("shift"), CHANNELS.index("neighbor")
SHIFT_SCALE = 0.06
"""The shift channel is tanh(meters / SHIFT_SCALE)."""
RING_RADII = (0.0, 0.040, 0.058, 0.085, 0.12)
"""Meters. The open fingers descend in the second ring."""
MAX_NEIGHBOR_DISTANCE = 0.08
"""The distance from the target's center, in meters, within which a neighbor begins."""
_RADII = np.arange(0.002, RING_RADII[-1], LOCAL_RESOLUTION)
_RING_MASKS = np.eye(4, dtype=bool)[:, np.searchsorted(RING_RADII[1:-1], _RADII)]
_RAYS_PER_SECTOR = 5
_ANGLES = (
    YAWS[:, None] + (np.arange(_RAYS_PER_SECTOR) - _RAYS_PER_SECTOR // 2) * YAWS[1] / _RAYS_PER_SECTOR
).ravel()
_RAY_POINTS = np.exp(1j * _ANGLES)[:, None] * _RADII
_COLOR_TOLERANCE, _HEIGHT_TOLERANCE_MM, _MIN_OBJECT_HEIGHT_MM = 40, 10, 10


class StateTracker:
    """Encodes the states of one episode, relative to its first. Sector k faces k · 22.5°."""

    def __init__(self) -> None:
        self._initial: LocalHeightmap | None = None

    def encode_state(self, observation: Observation, local: LocalHeightmap) -> np.ndarray:
        """Return the (16, C) float32 state in [−1, 1]. `local` is centered on the target of `observation`."""
        if self._initial is None:
            self._initial, self._neighbor_pixels = local, _find_neighbor_pixels(local)
        target = _sample_polar(local.target)
        target_height = max(int((local.observed_height_mm * local.target).max()), _MIN_OBJECT_HEIGHT_MM)
        clutter = (_sample_polar(local.estimated_height_mm) * (1 - target) / target_height).clip(0, 1)
        rings = [clutter[..., mask].mean(axis=(1, 2)) for mask in _RING_MASKS]
        outline = (target.mean(axis=1).sum(axis=1) * LOCAL_RESOLUTION / RING_RADII[2]).clip(0, 1)
        fractions = np.array([outline, *rings, _sample_polar(local.workspace_mask).mean(axis=(1, 2))])
        shift = self.get_target_shift(local) @ [np.cos(YAWS), np.sin(YAWS)]
        aligned = (
            local if local is self._initial else extract_local_heightmap(observation, self._initial.center)
        )
        kept = self._measure_kept_fractions(aligned)
        return np.vstack([2 * fractions - 1, np.tanh(shift / SHIFT_SCALE), 2 * kept**2 - 1]).T.astype(
            np.float32
        )

    def get_neighbor_centers(self, sector: int) -> list[np.ndarray]:
        """Return the initial world (x, y) of each object that may be the target's neighbor in `sector`."""
        assert self._initial is not None
        size = len(self._initial.observed_height_mm)
        regions = self._neighbor_pixels[sector * _RAYS_PER_SECTOR + 1 : (sector + 1) * _RAYS_PER_SECTOR - 1]
        centroids = [np.mean(np.divmod(pixels, size), axis=1)[::-1] for pixels in regions if len(pixels)]
        return [
            self._initial.center + LOCAL_RESOLUTION * (centroid - (size - 1) / 2) for centroid in centroids
        ]

    def get_target_shift(self, local: LocalHeightmap) -> np.ndarray:
        """Return the (2,) displacement of the target of `local` since the episode began, in meters."""
        return local.center - (self._initial or local).center

    def _measure_kept_fractions(self, aligned: LocalHeightmap) -> np.ndarray:
        """Return the (16,) unchanged fraction of each neighbor's footprint; 1 for no neighbor."""
        assert self._initial is not None
        is_unchanged = (
            cv2.absdiff(aligned.estimated_height_mm, self._initial.estimated_height_mm) < _HEIGHT_TOLERANCE_MM
        )
        is_unchanged &= cv2.absdiff(aligned.color, self._initial.color).max(axis=2) < _COLOR_TOLERANCE
        regions = self._neighbor_pixels[_RAYS_PER_SECTOR // 2 :: _RAYS_PER_SECTOR]
        return np.array([is_unchanged.ravel()[pixels].mean() if len(pixels) else 1.0 for pixels in regions])


def _convert_to_pixels(points: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    return (points.imag / LOCAL_RESOLUTION + size / 2).astype(int), (
        points.real / LOCAL_RESOLUTION + size / 2
    ).astype(int)


def _sample_polar(image: np.ndarray) -> np.ndarray:
    """Return (16, rays, radii) samples around the center of a square `image`."""
    samples = image[_convert_to_pixels(_RAY_POINTS, len(image))]
    return samples.reshape(ROTATIONS, _RAYS_PER_SECTOR, -1).astype(np.float32)


def _find_neighbor_pixels(local: LocalHeightmap) -> list[np.ndarray]:
    """Return, for each ray from the target, the flat pixels of the first uniformly colored region on it."""
    size, kernel = len(local.observed_height_mm), np.ones((3, 3), np.uint8)
    is_other = (local.estimated_height_mm > _MIN_OBJECT_HEIGHT_MM) & ~cv2.dilate(local.target, kernel).view(
        bool
    )
    is_edge = cv2.morphologyEx(local.color, cv2.MORPH_GRADIENT, kernel).max(axis=2) > _COLOR_TOLERANCE
    _, labels, stats, _ = cv2.connectedComponentsWithStats(
        (is_other & ~is_edge).view(np.uint8), connectivity=4
    )
    ray_labels = labels[_convert_to_pixels(_RAY_POINTS[:, _RADII < MAX_NEIGHBOR_DISTANCE], size)]
    # A small region is the side of an object, not its top.
    is_hit = (ray_labels > 0) & (stats[ray_labels, cv2.CC_STAT_AREA] > 30)
    first_labels = np.where(
        is_hit.any(axis=1), ray_labels[np.arange(len(ray_labels)), is_hit.argmax(axis=1)], -1
    )
    regions = {label: np.flatnonzero(labels == label) for label in set(first_labels)}
    return [regions[label] for label in first_labels]
