"""SegNet's layers in plain PyTorch, so that inference avoids the slow import of segmentation-models-pytorch.

The encoder and the max-unpooling decoder work on patches of 4×4 pixels and predict which classes each patch
contains. The head then classifies single pixels in those patches only, so edges are sharp at little cost.
The decoder may also take the features of a frozen pretrained encoder, which does need that library.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from pushgrasp.core.colors import TARGET_COLORS

PATCH_SIZE = 4
"""The side length of a patch, in pixels."""
PRETRAINED_MODEL = "mobilenetv3_large_100.ra_in1k"
"""The pretrained encoder's name in timm."""
PRETRAINED_STRIDES, PRETRAINED_WIDTHS = (32, 16, 8), (960, 112, 40)
"""The stride and the channel count of each of its feature maps that the decoder takes."""


@dataclass(frozen=True)
class SegNetConfig:
    classes: tuple[str, ...] = tuple(TARGET_COLORS)
    """Label k + 1 is `classes[k]`; label 0 is the background."""
    widths: tuple[int, ...] = (16, 24, 32)
    """Channels of each encoder stage."""
    pixel_width: int = 32
    """Channels of the head's pixel classifier."""
    single_instance: bool = False
    """Whether each class is one object, so that a mask contains at most one instance."""
    pretrained: bool = False
    """Whether the network includes `PretrainedEncoder`, which requires four `widths`."""

    @property
    def stride(self) -> int:
        """An image's sides must be multiples of this."""
        return PATCH_SIZE * 2 ** len(self.widths)


class Encoded(NamedTuple):
    image: Tensor
    first: Tensor
    """The first stage's features, one vector per patch."""
    deepest: Tensor
    indices: list[Tensor]
    """The argmax indices of each pooling layer."""
    pretrained: Sequence[Tensor]
    """The output of `PretrainedEncoder`; empty without one."""


class Decoded(NamedTuple):
    image: Tensor
    """(B, 3, H, W) RGB in 0..1."""
    patch_features: Tensor
    """(B, F, H / 4, W / 4)."""


def _build_conv_block(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(
        input_channels, output_channels, kernel_size, stride, padding=(kernel_size - stride) // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels), nn.ReLU(inplace=True))


class Encoder(nn.Module):
    """VGG-style stages, each followed by a max pooling whose indices are kept."""

    def __init__(self, config: SegNetConfig) -> None:
        super().__init__()
        width = config.widths[0]
        first = nn.Sequential(
            _build_conv_block(3, 2 * width, PATCH_SIZE, PATCH_SIZE), _build_conv_block(2 * width, width, 1)
        )
        self.stages = nn.ModuleList([first, *(_build_conv_block(*pair) for pair in pairwise(config.widths))])
        self.output_stride = config.stride
        self.pretrained = PretrainedEncoder() if config.pretrained else None

    def encode_pretrained(self, image: Tensor) -> list[Tensor]:
        """Return the pretrained encoder's feature maps of `image`; none if there is no such encoder."""
        return [] if self.pretrained is None else self.pretrained(image)

    def forward(self, image: Tensor, pretrained: Sequence[Tensor] = ()) -> Encoded:
        """`pretrained` is the result of `encode_pretrained`, if that is already known."""
        features, stages, indices = image, [], []
        for stage in self.stages:
            stages.append(stage(features))
            features, index = functional.max_pool2d(stages[-1], 2, return_indices=True)
            indices.append(index)
        return Encoded(image, stages[0], features, indices, pretrained or self.encode_pretrained(image))


class PretrainedEncoder(nn.Module):
    """MobileNetV3 (Howard et al., 2019), frozen. Its ImageNet weights are loaded into `backbone.model`."""

    def __init__(self) -> None:
        from segmentation_models_pytorch.encoders import get_encoder

        super().__init__()
        self.backbone = get_encoder(f"tu-{PRETRAINED_MODEL}").requires_grad_(False).eval()

    def train(self, mode: bool = True) -> PretrainedEncoder:
        """Stay in evaluation mode, which keeps the statistics of the batch normalizations."""
        return super().train(False)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return a feature map of the (B, 3, H, W) `image` in [0, 1] for each of `PRETRAINED_STRIDES`."""
        mean, std = image.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return self.backbone((image - mean) / std)[::-1][: len(PRETRAINED_STRIDES)]


class Decoder(nn.Module):
    """The encoder's stages in reverse, each a max unpooling followed by a convolution."""

    def __init__(self, config: SegNetConfig) -> None:
        super().__init__()
        widths = (*reversed(config.widths), config.widths[0])
        self.stages = nn.ModuleList(_build_conv_block(*pair) for pair in pairwise(widths))
        self.laterals = nn.ModuleList(
            _build_conv_block(*pair, 1)
            for pair in zip(PRETRAINED_WIDTHS * config.pretrained, widths, strict=False)
        )

    def forward(self, encoded: Encoded) -> Decoded:
        features = encoded.deepest
        for level, (stage, index) in enumerate(zip(self.stages, reversed(encoded.indices), strict=True)):
            features = functional.max_unpool2d(features, index, [2, 2])
            if level < len(self.laterals):
                features = features + self.laterals[level](encoded.pretrained[level])
            features = stage(features)
        # Pooling drops three of four patches, so this skip connection preserves thin regions.
        return Decoded(encoded.image, features + encoded.first)


class Head(nn.Module):
    def __init__(self, config: SegNetConfig) -> None:
        super().__init__()
        width, classes = config.pixel_width, len(config.classes)
        self.presence = nn.Conv2d(config.widths[0], classes, 1)
        """Per patch, the logit that any of its pixels has each class."""
        self.context = nn.Linear(config.widths[0], width)
        self.patch_conv = nn.Conv2d(6, width, 3)
        self.classifier = nn.Sequential(
            nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, classes + 1)
        )

    def classify(self, decoded: Decoded, batch: Tensor, row: Tensor, column: Tensor) -> Tensor:
        """Return the (N, 4, 4, classes + 1) pixel logits of N patches, given by three (N,) indices."""
        height, width = decoded.image.shape[2:]
        offsets = torch.arange(-1, PATCH_SIZE + 1, device=row.device)
        rows = (row[:, None] * PATCH_SIZE + offsets).clamp(0, height - 1)[:, :, None]
        columns = (column[:, None] * PATCH_SIZE + offsets).clamp(0, width - 1)[:, None, :]
        rgb = decoded.image.permute(0, 2, 3, 1)[batch[:, None, None], rows, columns]
        # Shading scales all three channels alike, so chromaticity is invariant to it.
        chromaticity = (rgb + 0.02) / (rgb.sum(-1, keepdim=True) + 0.06)
        patches = torch.cat([2 * rgb - 1, 9 * chromaticity - 3], -1).permute(0, 3, 1, 2)
        context = self.context(decoded.patch_features.permute(0, 2, 3, 1)[batch, row, column])
        return self.classifier(self.patch_conv(patches).permute(0, 2, 3, 1) + context[:, None, None])

    def forward(self, decoded: Decoded) -> Tensor:
        """Return the (B, classes + 1, H, W) logits of every pixel."""
        grid = decoded.patch_features[:, 0]
        logits = self.classify(decoded, *torch.ones_like(grid).nonzero(as_tuple=True))
        return logits.unflatten(0, grid.shape).permute(0, 5, 1, 3, 2, 4).flatten(4, 5).flatten(2, 3)


class SegNetLayers(nn.Module):
    """The three parts, under the names that segmentation-models-pytorch gives them."""

    def __init__(self, config: SegNetConfig) -> None:
        super().__init__()
        self.settings = config
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)
        self.segmentation_head = Head(config)

    def fold_normalization(self) -> None:
        """Fold each batch normalization into its convolution, for faster inference. It cannot be undone."""
        self.eval()
        for block in [*self.encoder.stages.modules(), *self.decoder.modules()]:
            if isinstance(block, nn.Sequential):
                first, second = block[0], block[1]
                if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                    block[0], block[1] = nn.utils.fuse_conv_bn_eval(first, second), nn.Identity()


def normalize_images(color: Tensor) -> Tensor:
    """Convert (B, H, W, 3) uint8 to (B, 3, H, W) floats in [0, 1], channels last in memory."""
    return color.permute(0, 3, 1, 2).float().div_(255)


def split_patches(labels: Tensor) -> Tensor:
    """Return (B, H, W) `labels` as a (B, H / 4, W / 4, 4, 4) view of the same memory."""
    return labels.unflatten(2, (-1, PATCH_SIZE)).unflatten(1, (-1, PATCH_SIZE)).transpose(2, 3)
