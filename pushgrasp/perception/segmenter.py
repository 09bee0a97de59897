"""Segments the target in a color image by its class name."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
import torch

from pushgrasp.core.camera import Frame
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.networks.device import find_device
from pushgrasp.networks.segnet_layers import (
    PATCH_SIZE,
    SegNetConfig,
    SegNetLayers,
    normalize_images,
    split_patches,
)
from pushgrasp.perception.target_mask import MAX_COMPONENT_GAP
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, load_module_state, load_tensors, save_tensors

SEGNET_FILE = "segnet.safetensors"
KIND = "segnet"
PRESENCE_LOGIT = -6.0
"""The pixels of a tile above this logit are classified. It is low, as a false positive costs only time."""
MIN_CONFIDENT_PIXELS, CONFIDENT_PROBABILITY = 3, 0.9
"""A component with fewer pixels of this probability is treated as noise."""
TILE_BATCH_SIZE = 1024
MINORITY_FRACTION = 0.25
"""Pixels that are less than this fraction of a depth region take the class of its majority."""


class Segmenter(Protocol):
    """Any callable with this signature can replace SegNet."""

    def __call__(self, frame: Frame, color: str) -> np.ndarray:
        """Return the (H, W) bool mask of the color or object named `color`; all false if it is absent."""


class SegNetSegmenter:
    """A trained SegNet as a `Segmenter`. It accepts frames of any size.

    The mask depends only on color. If the classes are objects, depth then reduces it to one instance.
    """

    def __init__(self, network: SegNetLayers, device: torch.device) -> None:
        network.fold_normalization()
        self.network = network.to(device).to(memory_format=torch.channels_last)
        self.device = device
        self.classes = network.settings.classes

    def __call__(self, frame: Frame, color: str) -> np.ndarray:
        mask = self.predict_mask(frame.color, color)
        return (
            _extract_instance(mask, frame) if self.network.settings.single_instance and mask.any() else mask
        )

    @torch.inference_mode()
    def predict_mask(self, image: np.ndarray, name: str) -> np.ndarray:
        """Return the (H, W) bool mask of the class `name` in an (H, W, 3) uint8 RGB image."""
        if name.lower() not in self.classes:
            raise create_choice_error("target class", name, self.classes)
        if image.dtype != np.uint8 or image.shape[2:] != (3,):
            raise InputError(f"image must be (H, W, 3) uint8 RGB, got {image.shape} {image.dtype}")
        index, (rows, columns) = self.classes.index(name.lower()), image.shape[:2]
        stride, head = self.network.settings.stride, self.network.segmentation_head
        padded = cv2.copyMakeBorder(image, 0, -rows % stride, 0, -columns % stride, cv2.BORDER_REPLICATE)
        pixels = normalize_images(torch.from_numpy(padded)[None].to(self.device))
        decoded = self.network.decoder(self.network.encoder(pixels))
        candidates = (head.presence(decoded.patch_features)[:, index] > PRESENCE_LOGIT).nonzero()
        mask = np.zeros((rows, columns), bool)
        if not len(candidates):
            return mask
        # Only the bounding box of the candidates is processed, as most of the image is background.
        low, high = candidates.amin(0), candidates.amax(0) + 1
        probability = torch.zeros((1, *(PATCH_SIZE * (high - low)[1:]).tolist()), device=self.device)
        for tiles in candidates.split(TILE_BATCH_SIZE):
            logits = head.classify(decoded, *tiles.T).movedim(-1, 0).contiguous()
            split_patches(probability)[tuple((tiles - low).T)] = logits.softmax(0)[index + 1]
        (top, bottom), (left, right) = (PATCH_SIZE * torch.stack([low, high], 1)[1:]).tolist()
        box = mask[top:bottom, left:right]
        box[:] = _threshold_probability(probability[0, : box.shape[0], : box.shape[1]].cpu().numpy())
        return mask


def _threshold_probability(probability: np.ndarray) -> np.ndarray:
    """Threshold an (H, W) probability, keeping the components that have enough confident pixels."""
    mask = probability > 0.5
    # An edge thinner than a pixel appears as a dotted line, which the dilation connects.
    count, labels = cv2.connectedComponents(cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8)))
    is_kept = (
        np.bincount(labels[probability > CONFIDENT_PROBABILITY].astype(int), minlength=count)
        >= MIN_CONFIDENT_PIXELS
    )
    mask[mask] = is_kept.take(labels[mask].astype(int))
    return mask


def _extract_instance(mask: np.ndarray, frame: Frame) -> np.ndarray:
    """Return `mask` without false positives on other objects, and with the holes in its surfaces filled."""
    from pushgrasp.perception.depth_edges import segment_depth

    regions = segment_depth(frame).regions
    areas = np.bincount(regions.ravel())
    fractions = np.bincount(regions[mask], minlength=len(areas)) / np.maximum(areas, 1)
    # Depth cannot separate a flat object from the table, so the largest region and the holes are exempt.
    fractions[0] = fractions[areas.argmax()] = np.nan
    mask = mask & ~(fractions < MINORITY_FRACTION)[regions] | (fractions > 1 - MINORITY_FRACTION)[regions]
    if not (valid := mask & (frame.depth > 0)).any():
        return mask
    gap = round(MAX_COMPONENT_GAP / 2 * frame.camera.intrinsics[0, 0] / np.median(frame.depth[valid]))
    _, components = cv2.connectedComponents(
        cv2.dilate(mask.view(np.uint8), np.ones((gap | 1,) * 2, np.uint8))
    )
    return mask & (components == np.bincount(components[mask]).argmax())


def save_segnet(path: Path, network: SegNetLayers, training: dict[str, Any]) -> None:
    """Write the weights, with the `training` settings that produced them."""
    description = {"config": asdict(network.settings), "training": training}
    save_tensors(path, KIND, network.state_dict(), description, half=True)


def load_segmenter(path: str | Path | None = None, device: str = "cpu") -> SegNetSegmenter:
    """Load the shipped SegNet, or the file or directory that `pushgrasp train-segmenter` wrote."""
    file = SHIPPED_WEIGHTS_DIRECTORY if path is None else Path(path)
    file = file / SEGNET_FILE if file.is_dir() else file
    tensors, description = load_tensors(file, KIND)
    try:
        stored = description["config"]
        config = SegNetConfig(**stored | {name: tuple(stored[name]) for name in ("classes", "widths")})
        # Initializing the layers must not advance the caller's random state.
        with torch.random.fork_rng(devices=[]):
            network = SegNetLayers(config)
    except (KeyError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(f"{file} does not describe a SegNet ({error!r})") from error
    load_module_state(network, tensors, file)
    return SegNetSegmenter(network, find_device(device))
