"""The config of `train --preset paper`. docs/paper.md lists where it departs from the paper."""

from dataclasses import replace

from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.sampling.rotations import CropConfig
from pushgrasp.networks.rgsa import PAPER_NETWORK
from pushgrasp.training.affordance.config import NO_RANDOMIZATION, ScheduleConfig, TrainingConfig
from pushgrasp.training.affordance.paper_config import PaperConfig
from pushgrasp.training.curriculum import PAPER_MIX

PAPER_STEPS = 2500
PAPER_CROP = CropConfig(size=112, stride=1, color="raw")
"""7×7 of the published 20×20 feature cells. The count is odd, so that one cell is centered on the target."""
PAPER_SCHEDULE = ScheduleConfig(
    batch_size=16,
    learning_rate=8e-3,
    weight_decay=0.03,
    selector_learning_rate=1e-3,
    freeze_piles=False,
    replay_capacity=PAPER_STEPS,
    replay_ratio=4.0,
    actions_per_round=4,
    episode_length=30,
    validation_episodes=1,
    surrogate_samples_per_action=0.0,
    surrogate_batch_fraction=0.0,
    head_updates_per_action=1.0,
)


def create_paper_config(agent: AgentConfig) -> TrainingConfig:
    """Return the published system with the blocks and the selector of `agent`."""
    network = replace(
        PAPER_NETWORK,
        blocks=agent.network.blocks,
        residual_scalars=agent.network.residual_scalars,
        channel_attention=agent.network.blocks == "rgsa",
    )
    agent = agent.reduce_to_two_maps(
        network=network,
        crop=PAPER_CROP,
        use_occlusion_channel=False,
        reward_type="paper",
    )
    return TrainingConfig(
        agent, PAPER_SCHEDULE, scenes=PAPER_MIX, randomisation=NO_RANDOMIZATION, paper=PaperConfig()
    )
