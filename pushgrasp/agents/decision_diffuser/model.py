"""Decision Diffuser's networks, and the hyperparameters that their weights file stores."""

from dataclasses import dataclass, field

from torch import nn

from pushgrasp.agents.decision_diffuser.conditions import CONDITION_SIZE
from pushgrasp.agents.decision_diffuser.states import CHANNELS
from pushgrasp.core.action import ROTATIONS
from pushgrasp.core.errors import InputError
from pushgrasp.networks.diffusion.denoiser import DenoiserConfig
from pushgrasp.networks.diffusion.inverse import InverseDynamics
from pushgrasp.networks.diffusion.planner import StatePlanner


@dataclass(frozen=True)
class PlanningConfig:
    """The hyperparameters of Decision Diffuser's training."""

    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    batch_size: int = 160
    discount: float = 0.5
    """The return is 1 for a push and then a successful grasp; each further action multiplies it by this."""
    return_conditioned_fraction: float = 0.3
    """The fraction of plans that are conditioned on their return, instead of on one of their labels."""
    condition_dropout: float = 0.25
    inverse_batch_size: int = 40
    inverse_weight: float = 0.02
    """Scales the inverse dynamics' loss to the denoiser's magnitude, as one gradient clip covers both."""
    state_noise: float = 0.2
    """The input noise of the inverse dynamics, which receives planned states and would otherwise overfit."""


@dataclass(frozen=True)
class DecisionDiffuserConfig:
    """The architecture and inference parameters of the `decision-diffuser` agent."""

    history: int = 1
    """The number of observed states at the start of a plan."""
    horizon: int = 4
    """The number of states in a plan, including the observed ones."""
    denoiser: DenoiserConfig = field(default_factory=lambda: DenoiserConfig(widths=(160, 128)))
    push_range: float = 0.128
    """The largest offset of a push's start from the target, in meters, along and across the stroke."""
    plan_count: int = 8
    """The number of plans that are sampled for each decision."""
    temperature: float = 0.5
    lookahead_lane_count: int = 128
    """The number of push lanes that the planar model simulates."""
    plan_weight: float = 0.02
    """The weight of the plans' log-probability of a push, relative to the log of its simulated value."""
    grasp_threshold: float = 0.6
    """The success probability at which the agent grasps."""
    max_push_count: int = 4
    """The number of pushes after which the agent grasps even if a constraint is not satisfied."""
    training: PlanningConfig = field(default_factory=PlanningConfig)

    def __post_init__(self) -> None:
        if not 1 <= self.history < self.horizon:
            raise InputError(
                f"history must be in [1, horizon), got history={self.history} and horizon={self.horizon}"
            )


class DecisionDiffuserModel(nn.Module):
    """The diffusion model over `states`, and the `inverse` dynamics from two states to a push."""

    agent = "decision-diffuser"

    def __init__(self, config: DecisionDiffuserConfig) -> None:
        super().__init__()
        self.config = config
        size = ROTATIONS * len(CHANNELS)
        self.states = StatePlanner(size, CONDITION_SIZE, config.horizon, config.history, config.denoiser)
        self.inverse = InverseDynamics(ROTATIONS, len(CHANNELS))
