"""The hyperparameters of an agent that learns affordance maps. Its weights file stores them."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pushgrasp.agents.heuristics import Heuristics
from pushgrasp.agents.sampling.config import GeometryConfig, TiltConfig
from pushgrasp.agents.sampling.grasps import FEATURE_INDEX
from pushgrasp.agents.sampling.patches import REFINER_INPUT_SIZE
from pushgrasp.agents.sampling.rotations import CropConfig
from pushgrasp.agents.sampling.space import ActionSpace
from pushgrasp.core.errors import InputError
from pushgrasp.networks.rgsa import NetworkConfig

SelectorName = Literal["dqac", "threshold", "larger", "classifier", "grasp"]
RewardType = Literal["return", "graspability", "paper"]
RETURN_DISCOUNT = 0.8
LEARNED_GEOMETRY = GeometryConfig(
    grasp_margin=0.0, min_grasp_depth=0.004, removal_reach=0.1, tilt=TiltConfig(pushes=True)
)
"""Masks without margins, for an agent that learns them."""
THREE_STAGE_NETWORK = NetworkConfig(stages=(32, 48, 64))
"""A fourth stage would have 2 × 2 pixels of the default crop, which the third already covers."""


@dataclass(frozen=True)
class AgentConfig:
    """The networks, the sampler's limits and the hand-set rules of one agent."""

    name: str = "dqac"
    """The value of `train --agent`."""
    network: NetworkConfig = THREE_STAGE_NETWORK
    custom_network: str | None = None
    """The module:Name of `train --network`, which replaces `network`."""
    crop: CropConfig = field(default_factory=CropConfig)
    use_occlusion_channel: bool = True
    """Whether the network receives the mask of unobserved pixels."""
    removals: bool = True
    """Whether the network predicts a third map, for removals."""
    grasp_scorer_hidden_size: int = 64
    """The width of the MLP that scores a grasp's geometric features; 0 for no grasp scorer."""
    selector: SelectorName = "dqac"
    """What chooses the primitive: DQAC, `grasp_threshold`, the larger value, a classifier or no choice."""
    prior_exponent: float = 6.0
    """DQAC's prior is proportional to this power of each primitive's best value; 0 for no prior."""
    grasp_threshold: float = 0.75
    """The success probability at which the selector "threshold" grasps."""
    reward_type: RewardType = "return"
    """With "graspability" and "return", a grasp's value is its probability of a secure hold. The value of a
    push or removal is that of the best grasp after it, but "return" gives a removal the critics' next value.
    With "paper", values are Q-values under the paper's rewards."""
    geometric_masks: bool = True
    """Whether only the pixels at which the gripper fits are candidates."""
    geometry: GeometryConfig = LEARNED_GEOMETRY
    heuristics: Heuristics = field(default_factory=Heuristics)

    def __post_init__(self) -> None:
        for name in ("grasp_scorer_hidden_size", "prior_exponent"):
            if getattr(self, name) < 0:
                raise InputError(f"agent.{name} must not be negative, got {getattr(self, name)}")
        if (self.grasp_scorer_hidden_size or self.removals) and not (
            self.geometric_masks and self.predicts_probabilities
        ):
            raise InputError(
                "agent.grasp_scorer_hidden_size and agent.removals need geometric_masks, "
                'and a reward_type other than "paper"'
            )

    @property
    def predicts_probabilities(self) -> bool:
        """Whether the maps' values are probabilities, as opposed to Q-values."""
        return self.reward_type != "paper"

    @property
    def predicts_returns(self) -> bool:
        """Whether values span many actions. DQAC then also receives `CONTEXT_FEATURES`, the grasp scorer
        receives the tilt, and the grasp map also predicts the success of removals."""
        return self.reward_type == "return"

    @property
    def has_grasp_refiner(self) -> bool:
        """Whether a second MLP rescores the best grasps from height patches, taught by a contact model."""
        return self.predicts_returns and self.grasp_scorer_hidden_size > 0

    @property
    def value_discounts(self) -> tuple[float, ...]:
        """The factors that make the primitives' best values comparable."""
        discount = RETURN_DISCOUNT if self.predicts_returns else 1.0
        return (1.0, 1.0, discount)[: self.primitive_count]

    @property
    def max_value(self) -> float:
        """The value of an infinite logit."""
        return 1.0 if self.predicts_probabilities else 2.0

    @property
    def primitive_count(self) -> int:
        """The number of maps."""
        return 3 if self.removals else 2

    @property
    def input_channel_count(self) -> int:
        """The number of leading crop channels that the network receives."""
        return 5 + self.use_occlusion_channel

    @property
    def grasp_feature_count(self) -> int:
        """The number of leading grasp features that the grasp scorer receives."""
        return len(FEATURE_INDEX) if self.predicts_returns else FEATURE_INDEX["tilt"]

    @property
    def grasp_input_size(self) -> int:
        """The number of inputs of the last grasp network, which begin with those of the grasp scorer."""
        return REFINER_INPUT_SIZE if self.has_grasp_refiner else self.grasp_feature_count

    def configure_space(self, space: ActionSpace) -> ActionSpace:
        """Return this agent's sampler for the gripper, cell and tilt limit of `space`."""
        return replace(
            space,
            config=self.crop,
            geometric_masks=self.geometric_masks,
            pushes=self.selector != "grasp",
            removals=self.removals,
            geometry=self.geometry,
        )

    def reduce_to_two_maps(self, **changes: Any) -> AgentConfig:
        """Return the config with `changes`, fixed finger margins, and no removals or grasp scorer."""
        return replace(self, removals=False, grasp_scorer_hidden_size=0, geometry=GeometryConfig(), **changes)


_RESNET = NetworkConfig(blocks="plain", residual_scalars=False)
MAP_AGENTS = {
    "dqac": AgentConfig(),
    "grasp-only": AgentConfig("grasp-only", _RESNET, removals=False, selector="grasp"),
    "vpg": AgentConfig("vpg", _RESNET).reduce_to_two_maps(selector="larger", reward_type="paper"),
    "git": AgentConfig("git", _RESNET).reduce_to_two_maps(selector="classifier", reward_type="paper"),
}
