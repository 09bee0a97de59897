"""Reads color images, depth images and masks from image files, OpenEXR files and .npy arrays."""

import math
from pathlib import Path
from tokenize import TokenError

import cv2
import numpy as np
from PIL import Image

from pushgrasp.core.errors import InputError

MAX_PIXELS = 4096 * 4096
MAX_LISTED_LABELS = 30
_MAX_FLOAT_DEPTH = np.float64(1e9)
"""Renderers write a larger value for the background."""


def read_image(path: Path, palette: bool = True) -> np.ndarray:
    """Return the stored (H, W) or (H, W, C) array. If `palette` is False, indexed images give indices."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        if path.suffix.lower() == ".npy":
            array = np.asarray(np.lib.format.open_memmap(path, "r"))
        elif path.suffix.lower() == ".exr":
            array = _read_exr_channel(path)
        else:
            with Image.open(path) as image:
                _validate_pixel_count(path, math.prod(image.size))
                array = np.asarray(image.convert() if palette else image)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} exceeds the limit of {MAX_PIXELS:,} pixels") from error
    except (OSError, ValueError, SyntaxError, EOFError, TokenError, RuntimeError) as error:
        raise InputError(f"{path} is not a valid image or numeric .npy array ({error})") from error
    # The output of a network has its single channel first.
    array = array[0] if array.ndim == 3 and len(array) == 1 and array.shape[2] > 4 else array
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,) or array.dtype.kind not in "biuf":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}, not an H×W or H×W×C image")
    _validate_pixel_count(path, math.prod(array.shape[:2]))
    return np.array(array[..., 0] if array.shape[2:] == (1,) else array, order="C")


def _validate_pixel_count(path: Path, pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise InputError(f"{path} has {pixel_count:,} pixels, which exceeds the limit of {MAX_PIXELS:,}")


def _read_exr_channel(path: Path) -> np.ndarray:
    """Return the (H, W) depth channel of an OpenEXR file, or the value that all its color channels share."""
    import OpenEXR

    windows = [part.header["dataWindow"] for part in OpenEXR.File(str(path), header_only=True).parts]
    _validate_pixel_count(
        path, sum(math.prod((high + 1.0 - low).astype(int).tolist()) for low, high in windows)
    )
    parts = OpenEXR.File(str(path), separate_channels=True).parts
    channels = {name: channel.pixels for part in parts for name, channel in part.channels.items()}
    if not channels:
        raise ValueError("the pixel data is truncated or corrupt")
    names = [name for name in channels if name.rpartition(".")[2].upper() != "A"] or list(channels)
    names = [name for name in names if name.upper() == "Z" or "depth" in name.lower()] or names
    first, *others = (channels[name] for name in names)
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise InputError(
            f"{path} has the differing channels {', '.join(names)}: save depth as the only channel, or as Z"
        )
    return first


def read_color(path: Path) -> np.ndarray:
    """Return the (H, W, 3) uint8 RGB image."""
    color = read_image(path)
    if color.dtype == np.uint8 and color.ndim == 2:
        color = np.dstack([color] * 3)
    if color.dtype != np.uint8 or color.shape[2] < 3:
        raise InputError(f"{path} holds {color.dtype} of shape {color.shape}, not an 8-bit color image")
    return np.ascontiguousarray(color[..., :3])


def read_depth(path: Path, scale: float | None = None, camera_scale: float | None = None) -> np.ndarray:
    """Return the (H, W) float32 depth in meters, NaN where missing.

    Args:
        path: An image with one channel.
        scale: Meters per unit. The default is `camera_scale`, or else 1 for floats and 0.001 for integers.
        camera_scale: Meters per unit of the camera's raw readings. It applies only to integral values.
    """
    stored = read_image(path)
    if stored.ndim != 2 or stored.dtype.itemsize == 1:
        raise InputError(
            f"{path} holds {stored.dtype} of shape {stored.shape}, which is at most a visualization of "
            "depth: save the raw depth as a one-channel 16-bit PNG, an EXR file or a .npy array"
        )
    if scale is None and np.array_equal(stored, np.round(stored), equal_nan=True):
        scale = camera_scale
    is_integer = stored.dtype.kind in "iu"
    if scale is None:
        scale = 0.001 if is_integer else 1.0
    if not 0 < scale <= 1000:
        raise InputError(f"depth_scale must be meters per unit, such as 0.001 for millimeters, got {scale}")
    # Cameras encode a missing reading as zero or as the maximum of the data type.
    valid = (stored > 0) & (stored < (np.iinfo(stored.dtype).max if is_integer else _MAX_FLOAT_DEPTH))
    return np.where(valid, stored.astype(np.float32) * np.float32(scale), np.float32("nan"))


def read_mask(path: Path, label: int | None = None) -> np.ndarray:
    """Return the (H, W) bool mask of the pixels equal to `label`, or else of the bright or opaque pixels.

    The label of an RGB color is 65536 R + 256 G + B. A label image without `label` raises `InputError`.
    """
    image = np.nan_to_num(read_image(path, palette=False).astype(np.float64))
    intensity = labels = image
    if image.ndim == 3:
        channels = image[..., : -1 if image.shape[2] in (2, 4) else None]
        is_cutout = channels.shape != image.shape and np.ptp(image[..., -1]) > 0
        intensity = labels = image[..., -1] if is_cutout else channels.max(axis=2)
        if not is_cutout and np.ptp(channels, axis=2).any():
            labels = channels @ (65536, 256, 1)
    if label is not None:
        if not (mask := labels == label).any():
            raise InputError(f"{path} has no label {label}; it has {_format_labels(np.unique(labels))}")
        return mask

    # A soft or compressed edge varies from pixel to pixel, whereas a label is constant over a region.
    kernel, maximum = np.ones((3, 3), np.uint8), intensity.max()
    noise = 0.05 * maximum if path.suffix.lower() in (".jpg", ".jpeg") else 0
    is_constant = (cv2.erode(labels, kernel) == cv2.dilate(labels, kernel)) & (intensity > noise)
    region_labels, mask = np.unique(labels[is_constant]), intensity > max(maximum / 2, 0)
    is_discrete = len(region_labels) > 1 and np.isin(labels[intensity > 0], region_labels).all()
    if is_discrete or np.count_nonzero(intensity[is_constant] < maximum - noise) > 0.02 * mask.sum():
        raise InputError(
            f"{path} holds several labels, {_format_labels(region_labels)}: "
            "select the target's with --mask-label (Python: label=)"
        )
    return mask


def _format_labels(labels: np.ndarray) -> str:
    names = [f"{label:.10g}" for label in labels[:MAX_LISTED_LABELS]]
    if len(labels) > MAX_LISTED_LABELS:
        names.append(f"{len(labels) - MAX_LISTED_LABELS} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
