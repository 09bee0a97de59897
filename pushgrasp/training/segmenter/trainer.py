"""Train SegNet on labeled frames. A block is a square of pixels for which SegNet predicts class presence."""

import time
from collections import deque
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from pushgrasp.core.interrupts import StopRequested, handle_stop_requests
from pushgrasp.networks.device import create_autocast, find_device
from pushgrasp.networks.segnet import SegNet
from pushgrasp.networks.segnet_layers import (
    PATCH_SIZE,
    PRETRAINED_MODEL,
    PRETRAINED_STRIDES,
    SegNetConfig,
    normalize_images,
    split_patches,
)
from pushgrasp.perception.pretrained import load_pretrained
from pushgrasp.perception.segmenter import SEGNET_FILE, save_segnet
from pushgrasp.training.limits import OPTION_RANGES, check_ranges
from pushgrasp.training.loop import Budget
from pushgrasp.training.optimizers import Muon
from pushgrasp.training.segmenter.labeled_frames import IGNORE_LABEL, FrameSource

SAVE_INTERVAL = 60
"""Seconds between saves."""
_DOWNLOAD_TIMEOUTS = {"config.json": 30, "model.safetensors": 300}
_FRAME_BUFFER_SIZE = 128
_WARMUP_STEPS = 30
_FALSE_POSITIVE_LOGIT = -3.0
_FALSE_NEGATIVE_WEIGHT = 4.0
"""A false negative block loses its pixels, whereas a false positive one only costs time."""


@dataclass(frozen=True)
class SegNetTraining:
    """Training stops after `steps` or `minutes`, whichever comes first. The defaults suit color classes."""

    steps: int | None = 8000
    seed: int = 0
    minutes: float | None = None
    batch_size: int = 16
    crop_size: int = 96
    """The side of a training crop, in pixels."""
    block_count: int = 1024
    """The number of blocks per batch whose pixels are classified."""
    learning_rate: float = 8e-3
    widths: tuple[int, ...] = SegNetConfig.widths
    pixel_width: int = SegNetConfig.pixel_width
    pretrained: bool = False
    """Add the frozen pretrained encoder. The sides of the frames and crops must be multiples of 32."""

    def __post_init__(self) -> None:
        Budget(self.minutes, self.steps)
        check_ranges(vars(self), OPTION_RANGES)

    def enlarge_for_objects(self, pretrained: bool) -> SegNetTraining:
        """Return settings with twice the receptive field, as objects of one color differ only in detail."""
        return replace(
            self, batch_size=10, crop_size=128, widths=(32, 48, 64, 96), pixel_width=48, pretrained=pretrained
        )


class _Sample(NamedTuple):
    """A frame, or a crop of one."""

    color: np.ndarray
    labels: np.ndarray
    features: list[Tensor]
    """The pretrained encoder's (1, C, H / stride, W / stride) maps. It is frozen, so it runs once a frame."""


def train_segmenter(
    source: FrameSource, output_directory: Path, training: SegNetTraining, device_name: str = "auto"
) -> Path:
    """Train a new network, and return the weights file, which is saved every minute and on Ctrl-C."""
    device, path = find_device(device_name), output_directory / SEGNET_FILE
    budget = Budget(training.minutes, training.steps)
    # The second entropy word separates these scenes from those of an evaluation with the same seed.
    rng = np.random.default_rng([training.seed, 0x5E6])
    torch.manual_seed(training.seed)
    config = SegNetConfig(
        source.classes, training.widths, training.pixel_width, source.is_single_instance, training.pretrained
    )
    network = _create_network(config).to(device).to(memory_format=torch.channels_last)
    optimizers = _create_optimizers(network, training.learning_rate)

    def sample_frame() -> _Sample:
        color, labels = source.sample_frame(rng)
        if not training.pretrained:
            return _Sample(color, labels, [])
        image = normalize_images(torch.from_numpy(color)[None].to(device))
        return _Sample(color, labels, network.encoder.encode_pretrained(image))

    start_time = last_save_time = time.monotonic()
    frame_buffer = deque((sample_frame() for _ in range(training.batch_size)), _FRAME_BUFFER_SIZE)
    step, progress = 0, 0.0
    with (
        handle_stop_requests() as stop_event,
        tqdm(desc="SegNet", total=100, unit="%", disable=None) as progress_bar,
    ):
        while progress < 1:
            frame_buffer.append(sample_frame())
            indices = rng.integers(len(frame_buffer), size=training.batch_size)
            crops = [_sample_crop(frame_buffer[index], training.crop_size, rng) for index in indices]
            color = torch.from_numpy(np.stack([crop.color for crop in crops])).to(device)
            labels = torch.from_numpy(np.stack([crop.labels for crop in crops])).to(device)
            features = [torch.cat(maps) for maps in zip(*(crop.features for crop in crops), strict=True)]
            with create_autocast(device):
                loss = _compute_loss(network, color, labels, features, training.block_count)
            network.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            step += 1
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = training.learning_rate * min(
                    step / _WARMUP_STEPS, 1 - progress
                )
                optimizer.step()
            progress = budget.compute_progress(time.monotonic() - start_time, step)
            progress_bar.set_postfix(loss=loss.item(), refresh=False)
            progress_bar.update(int(100 * min(progress, 1)) - progress_bar.n)
            is_stopping = stop_event.is_set()
            if is_stopping or progress >= 1 or time.monotonic() - last_save_time > SAVE_INTERVAL:
                save_segnet(path, network, {**asdict(training), "completed_steps": step})
                last_save_time = time.monotonic()
            if is_stopping:
                raise StopRequested
    return path


def _create_network(config: SegNetConfig) -> SegNet:
    network = SegNet(config)
    if network.encoder.pretrained is not None:
        tensors = load_pretrained(
            f"timm/{PRETRAINED_MODEL}",
            _DOWNLOAD_TIMEOUTS,
            lambda directory: safetensors.torch.load_file(directory / "model.safetensors"),
            "training on objects",
            "Allow its download, or add --no-pretrained",
        )
        model = network.encoder.pretrained.backbone.model
        # The file also holds the ImageNet classifier.
        model.load_state_dict({name: tensors[name] for name in model.state_dict()})
    return network


def _create_optimizers(network: SegNet, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Return Muon for the hidden layers' matrices, and AdamW for all other parameters."""
    head = network.segmentation_head
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    input_and_output = {parameters[0], head.presence.weight, head.classifier[-1].weight}
    hidden = [
        parameter for parameter in parameters if parameter.ndim > 1 and parameter not in input_and_output
    ]
    others = [parameter for parameter in parameters if parameter.ndim <= 1 or parameter in input_and_output]
    return [
        Muon(hidden, learning_rate, weight_decay=0.03),
        torch.optim.AdamW(others, weight_decay=0.01, fused=True),
    ]


def _compute_loss(
    network: SegNet, color: Tensor, labels: Tensor, features: list[Tensor], block_count: int
) -> Tensor:
    """Return the cross-entropy of each block's class presence, plus that of the pixels of sampled blocks."""
    head, class_count = network.segmentation_head, len(network.settings.classes)
    decoded = network.decoder(network.encoder(normalize_images(color), features))
    presence_logits = head.presence(decoded.patch_features).permute(0, 2, 3, 1).float()
    block_labels = split_patches(labels).flatten(3).long()
    # The last axis holds the background, each class, and the ignored label.
    is_present = presence_logits.new_zeros((*block_labels.shape[:3], class_count + 2))
    is_present.scatter_(3, block_labels.clamp(max=class_count + 1), 1)
    presence_losses = functional.binary_cross_entropy_with_logits(
        presence_logits,
        is_present[..., 1:-1],
        pos_weight=presence_logits.new_tensor(_FALSE_NEGATIVE_WEIGHT),
        reduction="none",
    )
    block_loss = (presence_losses.sum(3) * (1 - is_present[..., -1])).mean()

    # Favor the blocks that the head classifies at inference, especially edges and false positives.
    is_false_positive = (
        (presence_logits.detach() > _FALSE_POSITIVE_LOGIT) & (is_present[..., 1:-1] == 0)
    ).any(3)
    weights = 0.15 + (1 - is_present[..., 0]) * 0.5 + 3 * (is_present.sum(3) > 1) + 2 * is_false_positive
    indices = torch.multinomial(weights.flatten(), min(block_count, weights.numel()))
    pixel_logits = head.classify(decoded, *torch.unravel_index(indices, weights.shape)).flatten(0, 2).float()
    pixel_labels = block_labels.flatten(0, 2)[indices].flatten()
    pixel_loss = functional.cross_entropy(
        pixel_logits.T[None], pixel_labels[None], ignore_index=IGNORE_LABEL, reduction="sum"
    )
    return block_loss + 3 * pixel_loss / len(pixel_labels)


def _sample_crop(frame: _Sample, size: int, rng: np.random.Generator) -> _Sample:
    """Return a square crop, which usually contains a labeled object. Without features it may be flipped."""
    color, labels, features = frame
    if min(labels.shape) < size:
        padding = [(0, max(size - length, 0)) for length in labels.shape]
        color = np.pad(color, [*padding, (0, 0)], "edge")
        labels = np.pad(labels, padding, constant_values=IGNORE_LABEL)
    subsampled = labels[::PATCH_SIZE, ::PATCH_SIZE]
    object_indices = np.flatnonzero((subsampled > 0) & (subsampled != IGNORE_LABEL))
    if len(object_indices) and rng.random() < 0.75:
        index = object_indices[rng.integers(len(object_indices))]
    else:
        index = rng.integers(subsampled.size)
    top, left = (
        min(max(PATCH_SIZE * coordinate - rng.integers(size), 0), length - size)
        for coordinate, length in zip(divmod(index, subsampled.shape[1]), labels.shape, strict=True)
    )
    if features:
        top, left = (round(value / PRETRAINED_STRIDES[0]) * PRETRAINED_STRIDES[0] for value in (top, left))
        features = [
            maps.narrow(2, top // stride, size // stride).narrow(3, left // stride, size // stride)
            for maps, stride in zip(features, PRETRAINED_STRIDES, strict=True)
        ]
    window, row_step = np.s_[top : top + size, left : left + size], 1 if features else rng.choice([1, -1])
    return _Sample(color[window][::row_step], labels[window][::row_step], features)
