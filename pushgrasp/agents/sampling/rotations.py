"""The sixteen rotated crops that a network receives, and the world positions of their pixels."""

import functools
from dataclasses import dataclass
from typing import Literal

import cv2
import numba
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import LOCAL_RESOLUTION
from pushgrasp.core.action import ROTATIONS
from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace

YAWS = np.arange(ROTATIONS) * 2 * np.pi / ROTATIONS
HALF_TURN = ROTATIONS // 2
"""The number of rotations in 180°."""
BACKGROUND_LEVEL, ESTIMATE_LEVEL, TARGET_LEVEL = 85, 160, 255
"""The levels of a crop's mask channel. It is 0 outside the workspace, on walls and in voids."""


@dataclass(frozen=True)
class CropConfig:
    """The size and encoding of the network's input."""

    size: int = 64
    """The number of pixels along each side."""
    stride: Literal[1, 2] = 2
    """The number of local-heightmap pixels along the side of one crop pixel."""
    follow_target: bool = True
    """Whether crops are centered on the target. Otherwise they are centered on the workspace."""
    color: Literal["contrast", "raw"] = "contrast"
    """The color encoding. Local contrast marks the boundaries between objects, and hides their colors."""

    def __post_init__(self) -> None:
        if self.size % 16 or not 32 <= self.size <= 1024:
            raise InputError(f"crop.size must be a multiple of 16 in [32, 1024], got {self.size}")

    @property
    def resolution(self) -> float:
        """The side of a crop pixel, in meters."""
        return self.stride * LOCAL_RESOLUTION

    @property
    def offsets(self) -> np.ndarray:
        """(S,) meters from the crop's center to the center of each row or column."""
        return (np.arange(self.size) - (self.size - 1) / 2) * self.resolution

    @property
    def local_size(self) -> int:
        """The side, in pixels, of a local heightmap that covers the crop and the gripper at any rotation."""
        return 4 * int(np.ceil(self.size * self.stride * 1.5 / 4))


def crop_to_world(
    center: np.ndarray, resolution: float, size: int, index: tuple[ArrayLike, ...]
) -> np.ndarray:
    """Return the (..., 2) world position of the pixels at `index` = (rotation, row, column)."""
    rotation, row, column = (np.asarray(part) for part in index)
    along, across = (column - (size - 1) / 2) * resolution, (row - (size - 1) / 2) * resolution
    cos, sin = np.cos(YAWS)[rotation], np.sin(YAWS)[rotation]
    return center + np.stack([along * cos - across * sin, along * sin + across * cos], axis=-1)


def rotate_image(
    image: np.ndarray, size: int, interpolation: int = cv2.INTER_NEAREST, rotations: range = range(HALF_TURN)
) -> np.ndarray:
    """Return the central `size` pixels of a square `image` at R of the first eight `rotations`."""
    rows = slice(rotations.start * size, rotations.stop * size)
    coordinates, weights = _get_rotation_maps(len(image), size, interpolation)
    weights = None if weights is None else weights[rows]
    rotated = cv2.remap(np.ascontiguousarray(image), coordinates[rows], weights, interpolation)
    return rotated.reshape(len(rotations), size, size, *image.shape[2:])


def rotate_packed_image(image: np.ndarray, size: int, rotations: range = range(HALF_TURN)) -> np.ndarray:
    """Like `rotate_image` for an (S, S, 4) uint8 `image` and nearest neighbors, but several times faster."""
    indices = _get_source_indices(len(image), size)[rotations.start : rotations.stop]
    pixels = _gather_pixels(np.append(np.uint32(0), image.view(np.uint32)), indices.ravel())
    return pixels.view(np.uint8).reshape(*indices.shape, 4)


@numba.njit(cache=True)
def _gather_pixels(source: np.ndarray, indices: np.ndarray) -> np.ndarray:
    pixels = np.empty(len(indices), np.uint32)
    for index in range(len(indices)):
        pixels[index] = source[indices[index]]
    return pixels


@functools.lru_cache(maxsize=64)
def _get_source_indices(source_size: int, size: int) -> np.ndarray:
    """Return (8, size, size) uint32: 1 + the flat index of each rotated pixel's source, or 0 if outside."""
    indices = np.arange(1, source_size**2 + 1, dtype=np.float32).reshape(source_size, source_size)
    return rotate_image(indices, size).astype(np.uint32)


@functools.lru_cache(maxsize=8)
def _get_rotation_maps(
    source_size: int, size: int, interpolation: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the `cv2.remap` maps that stack eight rotations of an image with `source_size` pixels a side."""
    index = tuple(np.indices((HALF_TURN, size, size)))
    points = crop_to_world(np.full(2, (source_size - 1) / 2), 1.0, size, index)
    points = points.reshape(-1, size, 2).astype(np.float32)
    return cv2.convertMaps(
        points[..., 0], points[..., 1], cv2.CV_16SC2, nninterpolation=interpolation == cv2.INTER_NEAREST
    )


def append_half_turns(images: np.ndarray, opposite: np.ndarray | None = None) -> np.ndarray:
    """Return all 16 rotations: the first eight `images`, then `opposite` (or `images`) rotated by 180°."""
    source = images if opposite is None else opposite
    pixels = np.arange(source.shape[1] * source.shape[2])[::-1]
    flipped = source.reshape(len(source), len(pixels), -1).take(pixels, axis=1).reshape(source.shape)
    return np.concatenate([images, flipped])


def encode_channels(local: LocalHeightmap, config: CropConfig, is_target_occluded: bool) -> list[np.ndarray]:
    """Return two 3-channel uint8 images at the crop's resolution.

    The first is the color. The second holds the height in millimeters, the mask, and the unobserved fraction.
    """
    color = local.color
    if config.color == "contrast":
        kernel = np.ones((3, 3), np.uint8)
        edges = cv2.morphologyEx(color, cv2.MORPH_GRADIENT, kernel)
        # Table texture and depth holes are no object boundaries, so only raised pixels keep their edges.
        is_raised = (cv2.erode(local.observed_height_mm, kernel) > 8).view(np.uint8)
        color = cv2.copyTo(cv2.convertScaleAbs(np.maximum(edges, 24) - 24, alpha=6), is_raised)
    mask = np.where(
        local.target,
        np.uint8(ESTIMATE_LEVEL if is_target_occluded else TARGET_LEVEL),
        (local.workspace_mask > (local.walls | local.voids)) * np.uint8(BACKGROUND_LEVEL),
    )
    size = len(mask) // config.stride
    images = [color, cv2.merge([local.estimated_height_mm, mask, local.unobserved_mask * np.uint8(255)])]
    return [cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA) for image in images]


def compute_workspace_indices(
    center: np.ndarray, resolution: float, size: int, workspace: Workspace
) -> np.ndarray:
    """Return (16, H, W): for each rotation and workspace pixel, the flat index of the nearest crop pixel.

    The (16, S, S) crops are centered on the world (x, y) `center`. The index is -1 outside a crop.
    """
    indices = np.arange(ROTATIONS * size * size, dtype=np.float32).reshape(-1, size, size)
    corner = workspace.to_world((0, 0)) - center
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    warped = []
    for yaw, image in zip(YAWS, indices, strict=True):
        rotation = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]]) / resolution
        affine = np.column_stack([rotation * workspace.resolution, rotation @ corner + (size - 1) / 2])
        warped.append(cv2.warpAffine(image, affine, workspace.shape[::-1], flags=flags, borderValue=(-1,)))
    return np.array(warped, dtype=np.intp)


def resample_to_workspace(crops: np.ndarray, indices: np.ndarray, fill: float) -> np.ndarray:
    """Resample (P, 16, S, S) `crops` to (P, 16, H, W) at `indices`, with `fill` outside a crop."""
    padding = np.full((len(crops), 1), fill, crops.dtype)
    return np.hstack([crops.reshape(len(crops), -1), padding]).take(indices, axis=1)
