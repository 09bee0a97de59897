"""The hyperparameters of an affordance training run. `train --config` reads this tree from TOML."""

from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.training.affordance.paper_config import PaperConfig
from pushgrasp.training.affordance.rewards import RewardConfig
from pushgrasp.training.curriculum import RandomizationConfig, SceneMix

_POSITIVE_SCHEDULE_FIELDS = (
    "replay_capacity",
    "replay_ratio",
    "actions_per_round",
    "episode_length",
    "validation_episodes",
    "selector_learning_rate",
    "head_updates_per_action",
    "contact_samples_per_state",
)


@dataclass(frozen=True)
class ScheduleConfig:
    """How much is collected in a round, and how it is learned."""

    batch_size: int = 32
    """The number of crops in one update of the maps."""
    learning_rate: float = 8e-3
    """The maps' learning rate; 0 freezes them."""
    replay_capacity: int = 30_000
    """The number of simulated crops, and of surrogate crops, that are kept. One takes 33 kB by default."""
    replay_ratio: float = 8.0
    """The number of simulated crops that are sampled for each simulated action."""
    actions_per_round: int = 40
    """The number of actions that a worker simulates before it receives new weights."""
    episode_length: int = 6
    """The number of states after which a training episode is truncated."""
    epsilon: tuple[float, float] | None = None
    """The initial and final ε, for one ε-greedy action in each state instead of several trials."""
    freeze_piles: bool = True
    """Whether MuJoCo treats the undisturbed objects of a poured pile as static, which is much faster."""
    validation_episodes: int = 24
    """The number of episodes in each validation."""
    surrogate_samples_per_action: float = 1.0
    """The number of crops that the planar model labels for each simulated action."""
    surrogate_batch_fraction: float = 0.35
    """The fraction of a batch that those crops fill."""
    contact_samples_per_state: int = 64
    """The number of grasps, and of removals, that the contact model labels in each state."""
    weight_decay: float = 0.03
    """The decoupled weight decay of the convolutions and the grasp scorer."""
    grasp_scorer_learning_rate: float = 4e-3
    """0 freezes the grasp scorer."""
    selector_learning_rate: float = 2e-3
    """The learning rate of DQAC, or of GIT's classifier."""
    selector_weight_decay: float = 1.2
    """DQAC replays each transition hundreds of times. With a small value, its critics memorize them."""
    warmup_actions: int = 0
    """The number of actions over which the learning rates rise, which protects pretrained weights."""
    muon: bool = True
    """Whether Muon optimizes the convolutions. Adam needs more updates, but is much faster on wide layers."""
    head_updates_per_action: float = 0.25
    """The number of updates of the selector, and of the grasp scorer, for each simulated action."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            is_positive_field = name in _POSITIVE_SCHEDULE_FIELDS
            if name != "epsilon" and not (0 <= value < 1e9 and (value or not is_positive_field)):
                bound = "positive" if is_positive_field else "0 or more"
                raise InputError(f"schedule.{name} must be {bound}, and below 1e9, got {value}")
        if self.batch_size < 2 or self.batch_size * (1 - self.surrogate_batch_fraction) < 1:
            raise InputError(
                "schedule.batch_size must be at least 2, and surrogate_batch_fraction must leave a simulated "
                f"crop, got {self.batch_size} and {self.surrogate_batch_fraction}"
            )


@dataclass(frozen=True)
class ExplorationConfig:
    """The actions that are tried from each state, in addition to the greedy ones."""

    grasp_count: int = 4
    """The number of exploratory grasps of the target."""
    removal_count: int = 4
    """The first exploratory removal labels its value, and the others only their success."""
    grasp_temperatures: tuple[float, ...] = (0.4, 0.8, 1.5)
    """The softmax temperatures from which each exploratory grasp or removal draws its own."""
    push_temperatures: tuple[float, ...] = (0.0, 0.5)
    """The softmax temperatures of the pushes. Each pair is sampled from one crop."""
    confident_grasp_threshold: float = 0.92
    """Fewer grasps are tried in a state whose best grasp has a higher probability."""
    skip_push_threshold: float = 0.7
    """If the best grasp has a higher probability, a push or removal is tried only when it is selected."""
    position_noise_std: float = 0.0012
    """The horizontal error of an action, in meters, from which the maps learn to keep a margin."""
    height_noise_std: float = 0.002
    """The distance, in meters, by which a grasp's approach stops short."""
    surface_error: float = 0.003
    """The contact model assumes that a household object extends up to this many meters beyond its image."""
    min_stroke_fraction: float = 0.68
    """Half of the pushes are shortened, down to this fraction, as those of a lagging arm are."""
    target_position_noise_std: float = 0.008
    """The error, in meters, of the position that the policy is given for a hidden target."""

    def __post_init__(self) -> None:
        if not (self.grasp_temperatures and self.push_temperatures):
            raise InputError("exploration.grasp_temperatures and push_temperatures must not be empty")
        if not 0 <= self.position_noise_std <= 0.02:
            raise InputError(
                f"exploration.position_noise_std must be in [0, 0.02], got {self.position_noise_std}"
            )

    def sample_offsets(
        self, approaches: np.ndarray, max_shortfalls: ArrayLike, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the (N, 3) execution errors of actions along (N, 3) `approaches`."""
        offsets = rng.normal(0, self.position_noise_std, approaches.shape) * (1, 1, 0)
        shortfalls = np.minimum(np.abs(rng.normal(0, self.height_noise_std, len(approaches))), max_shortfalls)
        return offsets - shortfalls[:, None] * approaches


SEARCH_SCHEDULE = ScheduleConfig(
    learning_rate=4e-3, replay_capacity=20_000, replay_ratio=20.0, weight_decay=0.1
)
FINE_TUNING = {"learning_rate": 1.5e-3, "grasp_scorer_learning_rate": 1e-3, "warmup_actions": 30_000}
"""The schedule's values that `--init` changes."""
NO_RANDOMIZATION = RandomizationConfig(
    run_cell_block_fraction=1.0,
    run_cell_object_fraction=1.0,
    orthographic_fraction=1.0,
    uniform_color_fraction=0.0,
)


@dataclass(frozen=True)
class TrainingConfig:
    """Everything that determines a run, except its budget and its hardware."""

    agent: AgentConfig = field(default_factory=AgentConfig)
    schedule: ScheduleConfig = field(default_factory=ScheduleConfig)
    exploration: ExplorationConfig = field(default_factory=ExplorationConfig)
    rewards: RewardConfig = field(default_factory=RewardConfig)
    scenes: SceneMix = field(default_factory=SceneMix)
    randomisation: RandomizationConfig = field(default_factory=RandomizationConfig)
    paper: PaperConfig | None = None
    """If set, the run follows the published training procedure instead of the default one."""
    cell: Cell = field(default_factory=Cell)
    backends: tuple[str, ...] = ("pybullet",)
    """The default is the engine of the runs of format version 1, which do not record theirs."""
    objects: str | None = None
    """A directory of objects, which are used in half of the scenes of household objects."""
    object_unit: ObjectUnit = "m"
    meshes: tuple[str, ...] = ()
    """Paths of OBJ or STL files that are added to the blocks."""
    init: str | None = None
    """The weights file to start from."""
    seed: int = 0
