"""A local heightmap packed into one uint32 for each pixel, and the planes that the samplers read from it.

Packing lets one pass rotate four images. From the lowest byte up, a pixel holds the height that the pads must
clear, the height that the rest of the gripper must clear, the observed height, and the flags of `profiles`.
"""

import cv2
import numba
import numpy as np

from pushgrasp.agents.sampling import profiles
from pushgrasp.agents.sampling.local_heightmap import LocalHeightmap
from pushgrasp.agents.sampling.obstacles import MAX_HEIGHT_MM

FLAGS_SHIFT = 24
MASK_MARGIN_KERNEL = np.ones((5, 5), np.uint8)
_RIGID_BITS = profiles.WALL_BIT | profiles.VOID_BIT | profiles.UNMAPPED_BIT


def pack_heightmap(local: LocalHeightmap) -> np.ndarray:
    """Return the (S, S, 4) uint8 bytes of the packed pixels of `local`."""
    target_margin, is_unmapped = cv2.dilate(local.target, MASK_MARGIN_KERNEL), 1 - local.mapped_mask
    masks = (local.target, target_margin, local.walls, local.voids, local.unobserved_mask)
    flags = pack_masks(*masks, 1 - local.workspace_mask, is_unmapped)
    # A finger never descends into unmapped space, but the body may pass over it.
    pad_height = np.maximum(local.max_height_mm, is_unmapped * np.uint8(MAX_HEIGHT_MM))
    return cv2.merge([pad_height, local.max_height_mm * (1 - local.voids), local.observed_height_mm, flags])


def pack_masks(*masks: np.ndarray) -> np.ndarray:
    """Return the uint8 image whose bit k is the k-th of up to eight `masks`."""
    flags = np.zeros(masks[0].shape, np.uint8)
    for bit, mask in enumerate(masks):
        flags |= mask * np.uint8(1 << bit)
    return flags


@numba.njit(cache=True)
def unpack_planes(pixels: np.ndarray) -> np.ndarray:
    """Return the (4, R, S, S) uint8 planes of the (R, S, S) packed `pixels`."""
    planes, source = np.empty((4, pixels.size), np.uint8), pixels.ravel()
    for plane in range(4):
        output, shift = planes[plane], 8 * plane
        for index in range(len(source)):
            output[index] = source[index] >> shift
    return planes.reshape((4, *pixels.shape))


def unpack_grasp_planes(
    pixels: np.ndarray, borders: tuple[int, int], is_removal: bool, compliance_radius: int
) -> np.ndarray:
    """Return the (6, H, R, W) planes of `sample_grasps`.

    Args:
        pixels: (R, S, S) packed pixels.
        borders: The number of rows, and of columns, that are omitted on each side.
        is_removal: Whether the object to grasp is any object but the target.
        compliance_radius: The number of pixels by which movable objects yield along the closing axis.
    """
    # The mask's margin is uncertain, so it counts neither as the target nor as an obstacle.
    target, margin, wall = profiles.TARGET_BIT, profiles.TARGET_MARGIN_BIT, profiles.WALL_BIT
    object_bits, obstacle_bits = (margin | wall, target | wall) if is_removal else (target, margin)
    planes = _unpack_grasp_planes(pixels, *borders, object_bits, obstacle_bits, is_removal)
    rigid_height, pad_height = planes[:2].reshape(2, planes.shape[1], -1)
    eroded = cv2.erode(pad_height, np.ones((1, 2 * compliance_radius + 1), np.uint8))
    np.maximum(eroded, rigid_height, out=rigid_height)
    return planes


@numba.njit(cache=True)
def _unpack_grasp_planes(
    pixels: np.ndarray, top: int, left: int, object_bits: int, obstacle_bits: int, is_removal: bool
) -> np.ndarray:
    """Plane 0 holds only the rigid obstacles. `is_removal` inverts the tests of both sets of bits."""
    count, height, width = len(pixels), pixels.shape[1] - 2 * top, pixels.shape[2] - 2 * left
    planes, line = np.empty((6, height, count * width), np.uint8), np.empty(count * width, np.uint32)
    flags, observed = np.empty(len(line), np.uint8), np.empty(len(line), np.uint8)
    object_mask, obstacle_mask = np.uint8(object_bits), np.uint8(obstacle_bits)
    for row in range(height):
        for rotation in range(count):
            source, output = pixels[rotation, top + row, left:], line[rotation * width :]
            for column in range(width):
                output[column] = source[column]
        rigid, pad, body = planes[0, row], planes[1, row], planes[2, row]
        objects, obstacles, unobserved = planes[3, row], planes[4, row], planes[5, row]
        # Loops that write few arrays are vectorized.
        for column in range(len(line)):
            pad[column], body[column] = line[column], line[column] >> 8
        for column in range(len(line)):
            observed[column], flags[column] = line[column] >> 16, line[column] >> FLAGS_SHIFT
        for column in range(len(line)):
            rigid[column] = pad[column] * (np.uint8(flags[column] & _RIGID_BITS) != 0)
            unobserved[column] = np.uint8(flags[column] & profiles.UNOBSERVED_BIT) != 0
        for column in range(len(line)):
            objects[column] = observed[column] * ((np.uint8(flags[column] & object_mask) == 0) == is_removal)
        for column in range(len(line)):
            is_flagged = np.uint8(flags[column] & obstacle_mask) != 0
            obstacles[column] = observed[column] * (is_flagged == is_removal)
    return planes.reshape((6, height, count, width))


@numba.njit(cache=True, error_model="numpy")
def compute_target_centroids(pixels: np.ndarray) -> np.ndarray:
    """Return the target's (R, 2) column and row in the (R, S, S) packed `pixels`, from every second one."""
    centroids = np.empty((len(pixels), 2))
    for rotation in range(len(pixels)):
        count, column_sum, row_sum = 0, 0, 0
        for row in range(0, pixels.shape[1], 2):
            line, bits = pixels[rotation, row], np.uint32(0)
            for column in range(len(line)):
                bits = np.uint32(bits | line[column])
            if not (bits >> FLAGS_SHIFT) & profiles.TARGET_BIT:
                continue
            for column in range(len(line) // 2):
                is_target = (line[2 * column] >> FLAGS_SHIFT) & profiles.TARGET_BIT
                count += is_target
                column_sum += is_target * 2 * column
                row_sum += is_target * row
        centroids[rotation, 0], centroids[rotation, 1] = column_sum / max(count, 1), row_sum / max(count, 1)
    return centroids


@numba.njit(cache=True)
def find_inside_pixels(pixels: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return (R, C, C) whether the diagonal neighbors of `centers` × `centers` all lie in the workspace."""
    is_inside = np.empty((len(pixels), len(centers), len(centers)), np.bool_)
    for rotation in range(len(pixels)):
        for row, y in enumerate(centers):
            above, below = pixels[rotation, y - 1], pixels[rotation, y + 1]
            for column, x in enumerate(centers):
                flags = (above[x - 1] | above[x + 1] | below[x - 1] | below[x + 1]) >> FLAGS_SHIFT
                is_inside[rotation, row, column] = not flags & profiles.OUTSIDE_BIT
    return is_inside
