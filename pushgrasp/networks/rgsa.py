"""RGSA-Net: a ResNet-18 layout of grouped split-attention blocks that predicts affordance maps."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from pushgrasp.core.errors import InputError

CHANNEL_MODALITIES = (0, 0, 0, 1, 2, 1)
"""The modality of each input channel: color, depth or mask. The occlusion channel counts as depth."""
CARDINALITY = 2
RADIX_KERNELS = (3, 5)
BLOCKS_PER_STAGE = 2


@dataclass(frozen=True)
class NetworkConfig:
    """The architecture of RGSA-Net."""

    stem: int = 16
    """The number of channels at half of the input's size."""
    stages: tuple[int, ...] = (32, 48, 64, 96)
    """Channels at 1/4, 1/8, 1/16 and 1/32 of the input's size."""
    blocks: Literal["rgsa", "plain"] = "rgsa"
    """Split-attention blocks, or plain ResNet blocks."""
    residual_scalars: bool = True
    """Whether each block's residual has a learned factor that starts at 0."""
    upsampling_factor: int = 1
    """The factor by which the input is upsampled before the stem."""
    channel_attention: bool = False
    """Whether attention over color, depth and mask precedes the stem."""
    decoder: Literal["skip", "interpolate"] = "skip"
    """Decode with skip connections from every stage or, as published, by interpolating the last."""

    def __post_init__(self) -> None:
        if not 1 <= len(self.stages) <= 4 or any(width % 4 or not 0 < width <= 2048 for width in self.stages):
            raise InputError(
                f"stages must be 1 to 4 widths, each a multiple of 4 up to 2048, got {self.stages}"
            )
        if not (0 < self.stem <= 512 and 1 <= self.upsampling_factor <= 4):
            raise InputError(
                "stem must be in [1, 512] and upsampling_factor in [1, 4], "
                f"got {self.stem} and {self.upsampling_factor}"
            )


PAPER_NETWORK = NetworkConfig(
    64, (128, 256, 512, 1024), upsampling_factor=2, channel_attention=True, decoder="interpolate"
)


class ConvBlock(nn.Sequential):
    """Convolution, batch normalization and, if `use_relu`, ReLU."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int,
        stride: int = 1,
        groups: int = 1,
        use_relu: bool = True,
    ):
        # An even kernel keeps a strided output centered on the pixels that it covers.
        convolution = nn.Conv2d(
            input_channels,
            output_channels,
            kernel_size,
            stride,
            (kernel_size - 1) // 2,
            groups=groups,
            bias=False,
        )
        super().__init__(convolution, nn.BatchNorm2d(output_channels), *[nn.ReLU(inplace=True)] * use_relu)


class SplitAttention(nn.Module):
    """F(x): two cardinal groups, each of a 3×3 and a 5×5 split weighted per channel by an r-softmax."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        radix = len(RADIX_KERNELS)
        hidden_size = max(channels // 4, 8)
        self.splits = nn.ModuleList(
            ConvBlock(channels // radix, channels, kernel_size, groups=CARDINALITY)
            for kernel_size in RADIX_KERNELS
        )
        self.squeeze = nn.Parameter(
            torch.randn(CARDINALITY, channels // CARDINALITY, hidden_size) * (2 / channels) ** 0.5
        )
        self.excite = nn.Parameter(torch.zeros(CARDINALITY, hidden_size, channels // CARDINALITY))
        self.merge = ConvBlock(channels, channels, 1, use_relu=False)

    def forward(self, features: Tensor) -> Tensor:
        small, large = (
            split(part) for split, part in zip(self.splits, features.chunk(2, dim=1), strict=True)
        )
        pooled = (small + large).mean(dim=(2, 3)).unflatten(1, (CARDINALITY, -1)).transpose(0, 1)
        # A softmax over two splits is the sigmoid of one logit.
        weight = ((pooled @ self.squeeze).relu() @ self.excite).sigmoid().transpose(0, 1).flatten(1)
        return self.merge(torch.lerp(large, small, weight[:, :, None, None].to(small.dtype)))


class ResidualBlock(nn.Module):
    """x + α·F(x), with α starting at 0."""

    def __init__(self, channels: int, config: NetworkConfig) -> None:
        super().__init__()
        self.branch: nn.Module
        if config.blocks == "rgsa":
            self.branch = SplitAttention(channels)
        else:
            self.branch = nn.Sequential(
                ConvBlock(channels, channels, 3), ConvBlock(channels, channels, 3, use_relu=False)
            )
        self.alpha = nn.Parameter(torch.zeros(())) if config.residual_scalars else None

    def forward(self, features: Tensor) -> Tensor:
        residual = self.branch(features)
        return features + residual if self.alpha is None else torch.addcmul(features, self.alpha, residual)


class ModalityAttention(nn.Module):
    """Split attention over the input itself: one weight each for color, depth and mask."""

    def __init__(self, input_channels: int) -> None:
        super().__init__()
        self._channels = list(CHANNEL_MODALITIES[:input_channels])
        self.gate = nn.Sequential(nn.Linear(input_channels, 16), nn.ReLU(), nn.Linear(16, 3))

    def forward(self, crops: Tensor) -> Tensor:
        weights = self.gate(crops.mean(dim=(2, 3))).softmax(dim=1) * 3
        return crops * weights[:, self._channels, None, None]


class RgsaNet(nn.Module):
    """Maps (B, C, S, S) crops to (B, `map_count`, S, S) logits, for actions along ascending columns."""

    def __init__(self, config: NetworkConfig, input_channels: int = 5, map_count: int = 2) -> None:
        super().__init__()
        self.config = config
        widths = (config.stem, *config.stages)
        self.attention = ModalityAttention(input_channels) if config.channel_attention else nn.Identity()
        self.stem = ConvBlock(input_channels, config.stem, 4, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(
                ConvBlock(input_channels, output_channels, 2, stride=2),
                *(ResidualBlock(output_channels, config) for _ in range(BLOCKS_PER_STAGE)),
            )
            for input_channels, output_channels in pairwise(widths)
        )
        if config.decoder == "skip":
            self.lateral_convs = nn.ModuleList(
                ConvBlock(deep, shallow, 1) for shallow, deep in pairwise(widths)
            )
            self.fusion_convs = nn.ModuleList(ConvBlock(width, width, 3) for width in widths[:-1])
            self.head: nn.Module = nn.Sequential(nn.Conv2d(config.stem, map_count * 4, 1), nn.PixelShuffle(2))
        else:
            self.head = nn.Sequential(ConvBlock(widths[-1], 128, 1), nn.Conv2d(128, map_count, 1))

    def encode(self, crops: Tensor) -> list[Tensor]:
        """Return the features after the stem and after each stage."""
        features = [self._apply_stem(self.attention(crops))]
        for stage in self.stages:
            features.append(stage(features[-1]))
        return features

    def _apply_stem(self, crops: Tensor) -> Tensor:
        """Return the stem's features of `crops`, upsampled by `upsampling_factor`."""
        factor = self.config.upsampling_factor
        if factor != 2:
            return self.stem(crops if factor == 1 else functional.interpolate(crops, scale_factor=factor))
        # On doubled pixels, the two middle taps of the 4×4 kernel always read the same pixel. The strided
        # convolution therefore equals a 3×3 one on the original pixels.
        convolution, *layers = self.stem
        assert isinstance(convolution, nn.Conv2d)
        taps = convolution.weight.new_tensor([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]])
        features = functional.conv2d(crops, taps @ convolution.weight @ taps.T, convolution.bias, padding=1)
        for layer in layers:
            features = layer(features)
        return features

    def forward(self, crops: Tensor) -> Tensor:
        *skips, features = self.encode(crops)
        if self.config.decoder == "interpolate":
            return functional.interpolate(self.head(features), crops.shape[2:], mode="bilinear")
        for level, skip in reversed(list(enumerate(skips))):
            features = self.fusion_convs[level](
                skip + functional.interpolate(self.lateral_convs[level](features), skip.shape[2:])
            )
        return self.head(features)

    def copy_for_inference(self) -> RgsaNet:
        """Return a copy for inference only, with the normalizations folded into their convolutions."""
        network = copy.deepcopy(self).eval().requires_grad_(False)
        for block in network.modules():
            if isinstance(block, ConvBlock):
                convolution, normalization, *_ = block
                block[0] = nn.utils.fuse_conv_bn_eval(convolution, normalization)  # type: ignore[type-var,arg-type]
                del block[1]
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
