"""A small U-Net for `pushgrasp train --network examples.unet:UNet`. See docs/tutorials/own-network.md."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def build_block(input_channel_count: int, output_channel_count: int, stride: int = 1) -> nn.Sequential:
    """Return a 3×3 convolution with batch normalization and ReLU."""
    return nn.Sequential(
        nn.Conv2d(input_channel_count, output_channel_count, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(output_channel_count),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Maps (B, C, S, S) crops to (B, P, S, S) logits."""

    def __init__(
        self, input_channel_count: int, output_channel_count: int, widths: tuple[int, ...] = (16, 32, 48, 64)
    ) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(build_block(shallow, deep, stride=2), build_block(deep, deep))
            for shallow, deep in pairwise((input_channel_count, *widths))
        )
        self.decoder = nn.ModuleList(
            build_block(deep + shallow, shallow) for deep, shallow in pairwise(reversed(widths))
        )
        self.head = nn.Sequential(nn.Conv2d(widths[0], 4 * output_channel_count, 1), nn.PixelShuffle(2))

    def forward(self, crops: Tensor) -> Tensor:
        features, skips = crops, []
        for block in self.encoder:
            features = block(features)
            skips.append(features)
        for block, skip in zip(self.decoder, reversed(skips[:-1]), strict=True):
            features = block(torch.cat([functional.interpolate(features, skip.shape[2:]), skip], dim=1))
        return self.head(features)
