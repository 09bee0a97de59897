"""The options of a training run. This module imports quickly, as `--help` is built from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pushgrasp.cells.option import CellOption
from pushgrasp.core.defaults import mark_default
from pushgrasp.core.importing import get_import_name
from pushgrasp.scenes.units import ObjectUnit

DEFAULT_MINUTES = 5.0
SEARCH_AGENT = "search"
"""The value of `Settings.agent` that trains the hidden-target belief, which all agents share."""
RESUME_OVERRIDES = ("minutes", "steps", "workers", "device", "ray")
"""The options that may change when a run is resumed."""
CUSTOM_OPTIONS = ("network", "reward")
"""The options that name a user's code. They take effect only when passed, and never from a file alone."""

Ablation = Literal[
    "plain-blocks", "no-residual-scalars", "no-dqac", "no-geometric-masks", "no-rehearsal", "no-grip-network"
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `train`. Each one that is passed overrides `config`, even with its default value."""

    agent: str = mark_default("dqac")
    """dqac, grasp-only, vpg, git, diffusion or decision-diffuser; or search, their belief over the position
    of a hidden target."""
    minutes: float | None = None
    """The wall-clock budget; 5 if --steps is not given either."""
    steps: int | None = None
    """The exact number of simulated actions, or of a diffusion agent's updates. Without --minutes, it makes a
    run reproducible."""
    seed: int = mark_default(0)
    """Determines the initial weights, the scenes and the exploration."""
    config: Path | None = None
    """A TOML file of any settings, or an earlier run's settings.json. Options given here override it."""
    init: str | None = None
    """The weights to fine-tune: shipped, a run directory or a weights file."""
    preset: Literal["default", "paper"] = mark_default("default")
    """paper: the published network, rewards and schedule. It is slow without a GPU."""
    ablate: tuple[Ablation, ...] = mark_default(())
    """The components of the agent to disable."""
    network: str | None = None
    """Your own network in place of RGSA-Net, as module:Name. Give it again to resume or to evaluate."""
    reward: str | None = None
    """Your own reward, as module:Name: a function of an action's outcome. Give it again to resume."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file. It is stored with the weights."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    max_tilt: float | None = None
    """The largest gripper tilt from vertical, 0 to 45 degrees. Overrides the cell's max_tilt."""
    backend: str | None = None
    """pybullet, mujoco, both, or a custom back end as module:Name."""
    objects: Path | None = None
    """A directory of URDF, MJCF or mesh files at their true size, to train on beside the generated shapes."""
    object_unit: ObjectUnit = mark_default("m")  # noqa: RUF009
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    meshes: tuple[str, ...] = mark_default(())
    """OBJ or STL files to train on, scaled to the size of the blocks."""
    data: tuple[str, ...] = mark_default(())
    """Datasets for a diffusion agent. Without any, half of the time is spent collecting one."""
    denoiser: Literal["unet", "transformer"] = mark_default("unet")
    """The denoiser architecture of a diffusion agent."""
    horizons: tuple[int, int, int] | None = None
    """The numbers of steps that a diffusion agent observes, predicts and executes."""
    workers: int | None = None
    """The number of simulation processes; the other cores run the learner. Half of the cores by default."""
    device: Literal["auto", "cpu", "cuda"] = mark_default("auto")
    """The device on which the networks train."""
    ray: str | None = None
    """The address of a Ray cluster on which to simulate."""

    def __post_init__(self) -> None:
        for name in CUSTOM_OPTIONS:
            if callable(definition := getattr(self, name)):
                object.__setattr__(self, name, get_import_name(definition))
