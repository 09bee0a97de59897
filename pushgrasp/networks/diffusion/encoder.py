"""Diffusion Policy's encoder: a ResNet with GroupNorm and spatial softmax, and a glimpse along the action."""

import torch
from torch import nn
from torch.nn import functional

from pushgrasp.networks.diffusion.actions import POSE_SIZE, VERTICAL_SIZE, PlanarActions
from pushgrasp.networks.diffusion.mlp import ResidualMlp
from pushgrasp.networks.diffusion.policy import Encoder

CHANNEL_COUNT, CROP_SIZE, CROP_RESOLUTION = 2, 64, 0.004
"""A crop is (`CHANNEL_COUNT`, `CROP_SIZE`, `CROP_SIZE`), rows along y, at `CROP_RESOLUTION` meters."""
_WIDTH, _KEYPOINT_COUNT, _VECTOR_FEATURE_COUNT = 128, 32, 16


def sample_crops(crops: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Return the (B, C, R, P) values of (B, C, S, S) `crops` at (B, R, P) complex offsets in meters."""
    grid = torch.view_as_real(points) / (CROP_SIZE * CROP_RESOLUTION / 2)
    return functional.grid_sample(crops, grid, padding_mode="border", align_corners=False)


def create_lattice(columns: int, rows: int, spacing: float) -> torch.Tensor:
    """Return a (rows, columns) grid of complex points centered on 0."""
    x, y = ((torch.arange(count) - (count - 1) / 2) * spacing for count in (columns, rows))
    return x + 1j * y[:, None]


class ResidualBlock(nn.Module):
    """It uses GroupNorm, as batch statistics are invalid for averaged weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.GroupNorm(width // 8, width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.GroupNorm(width // 8, width),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return functional.relu(features + self.layers(features))


class SpatialSoftmax(nn.Module):
    """Reduces (B, K, H, W) maps to (B, 2·K): the expected x and y of each, in [−1, 1]."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        weights = maps.flatten(2).softmax(2).view_as(maps)
        x, y = (torch.linspace(-1, 1, count, device=maps.device) for count in (maps.shape[3], maps.shape[2]))
        return torch.cat([weights.sum(2) @ x, weights.sum(3) @ y], 1)


class HeightmapEncoder(Encoder):
    """Encodes (B, To, C, S, S) crops for plans of `PlanarActions`.

    The ResNet runs once per decision. At every denoising step, the glimpse samples the newest crop in the
    frame of the noisy first action. That makes it rotation-equivariant, so it needs few demonstrations.
    """

    wide_lattice: torch.Tensor
    local_lattice: torch.Tensor

    def __init__(self, observation_count: int, action_size: int, widths: tuple[int, ...] = (16, 32)) -> None:
        super().__init__()
        self.shape = (2, _WIDTH)
        stages: list[nn.Module] = [nn.AvgPool2d(2)]
        for input_width, width in zip((observation_count * CHANNEL_COUNT, *widths), widths, strict=False):
            stages += [nn.Conv2d(input_width, width, 4, stride=2, padding=1), ResidualBlock(width)]
        keypoints = [
            nn.Conv2d(widths[-1], _KEYPOINT_COUNT, 1),
            SpatialSoftmax(),
            nn.Linear(2 * _KEYPOINT_COUNT, _WIDTH),
        ]
        self.resnet = nn.Sequential(*stages, *keypoints)
        self.register_buffer(
            "wide_lattice", torch.view_as_real(create_lattice(22, 20, 0.01).flatten()), persistent=False
        )
        self.register_buffer(
            "local_lattice", torch.view_as_real(create_lattice(20, 7, 0.007).flatten()), persistent=False
        )
        points = len(self.wide_lattice) + len(self.local_lattice)
        self.glimpse = ResidualMlp(CHANNEL_COUNT * points + action_size - 1, _WIDTH)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.resnet(observations.flatten(1, 2))

    def compute_condition(
        self, observations: torch.Tensor, encoded: torch.Tensor, noisy: torch.Tensor
    ) -> torch.Tensor:
        first_action = noisy[:, 0]
        _, position, heading, *_ = PlanarActions.decode(first_action[:, None])
        wide_lattice, local_lattice = (
            torch.view_as_complex(self.wide_lattice),
            torch.view_as_complex(self.local_lattice),
        )
        points = torch.cat([heading * wide_lattice, position + heading * local_lattice], 1)
        samples = sample_crops(observations[:, -1], points.unflatten(0, (len(observations), -1)))
        local_position = torch.complex(first_action[:, 1:2], first_action[:, 2:3]) * heading.conj()
        heading_norm = first_action[:, 3:POSE_SIZE].norm(dim=1, keepdim=True)
        # This has no column for weights without a lean.
        local_lean = torch.complex(first_action[:, VERTICAL_SIZE::2], first_action[:, VERTICAL_SIZE + 1 :: 2])
        local_lean = local_lean * heading.conj()
        action = torch.cat(
            [
                first_action[:, :1],
                local_position.real,
                local_position.imag,
                heading_norm,
                first_action[:, POSE_SIZE:VERTICAL_SIZE],
                local_lean.real,
                local_lean.imag,
            ],
            1,
        )
        # Scale the action up, as a few unscaled inputs among a thousand are learned slowly.
        features = self.glimpse(torch.cat([samples.transpose(1, 2).reshape(len(noisy), -1), 6 * action], 1))
        # Some features are vectors in the action's frame, which are rotated back into the crop's frame.
        vectors = torch.complex(*features[:, : 2 * _VECTOR_FEATURE_COUNT].float().chunk(2, 1)) * heading
        glimpse = torch.cat([vectors.real, vectors.imag, features[:, 2 * _VECTOR_FEATURE_COUNT :]], 1)
        return torch.stack([super().compute_condition(observations, encoded, noisy), glimpse], 1)
