"""Diffusion Policy's network, and the hyperparameters that its weights file stores."""

from dataclasses import dataclass, field

from pushgrasp.agents.heuristics import Heuristics
from pushgrasp.agents.sampling.config import GeometryConfig
from pushgrasp.networks.diffusion.actions import ACTION_SIZE, VERTICAL_SIZE
from pushgrasp.networks.diffusion.denoiser import DenoiserConfig
from pushgrasp.networks.diffusion.encoder import HeightmapEncoder
from pushgrasp.networks.diffusion.policy import DiffusionPolicy, Horizons


@dataclass(frozen=True)
class ImitationConfig:
    """The hyperparameters of Diffusion Policy's training."""

    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    batch_size: int = 48
    noise_level_count: int = 5
    """The number of noise levels at which each plan of a batch is corrupted."""
    rotation_noise_std: float = 0.08
    """The standard deviation, in radians, around each of the crop's eight symmetries."""
    translation_noise_std: float = 0.003
    """The standard deviation of the crop's translation, in meters."""
    uniform_rotation_fraction: float = 0.15
    """The fraction of crops with a uniform rotation, as a round target's outline defines no axis."""
    detour_discount: float = 0.5
    """The factor on an action's sampling weight for each action, up to two, between it and the last grasp."""


@dataclass(frozen=True)
class DiffusionPolicyConfig:
    """The architecture and inference parameters of the `diffusion` agent."""

    horizons: Horizons = field(default_factory=lambda: Horizons(1, 2, 1))
    denoiser: DenoiserConfig = field(default_factory=lambda: DenoiserConfig(widths=(96, 96)))
    action_size: int = ACTION_SIZE
    sample_count: int = 32
    """The number of plans that are sampled at a time."""
    attempts: int = 3
    """The number of batches without a usable plan after which the grid's candidates are used."""
    position_bandwidth: float = 0.012
    """The bandwidth of the density's kernel in position, in meters."""
    yaw_bandwidth: float = 0.25
    """The bandwidth of the density's kernel in yaw and in tilt, in radians."""
    push_discount: float = 0.8
    """The ranker's discount on a push or removal, whose value arrives one action later."""
    geometry: GeometryConfig = field(default_factory=GeometryConfig)
    heuristics: Heuristics = field(default_factory=Heuristics)
    training: ImitationConfig = field(default_factory=ImitationConfig)

    @property
    def supports_tilt(self) -> bool:
        """Whether actions have a lean. Only then are crops encoded for bins, and samples snapped to grids."""
        return self.action_size > VERTICAL_SIZE


class DiffusionPolicyModel(DiffusionPolicy):
    """Maps crops around the target to plans of `PlanarActions`."""

    agent = "diffusion"

    def __init__(self, config: DiffusionPolicyConfig) -> None:
        encoder = HeightmapEncoder(config.horizons.observed, config.action_size)
        super().__init__(encoder, config.action_size, config.horizons, config.denoiser)
        self.config = config
