"""Episode options. This module imports no heavy library, because the command-line help is built from it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from pushgrasp.agents.steering import Steering
from pushgrasp.cells.option import CellOption
from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.core.importing import get_import_name
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.sim.simulator import DEFAULT_BACKEND

REAL_BACKEND = "real"
"""The value of `backend` that selects a physical robot."""
DEFAULT_AGENT = "dqac"


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The scenes, agent, sensors and back end of an episode.

    In Python, `agent` and `backend` also accept a class, and `cell` accepts a `Cell`.
    """

    suite: tuple[str, ...] = ()
    """loose, tight, occluded, packed, pile, lone, heap, standing, buried, tote or tote-alone. The default is
    tight, or heap with --objects."""
    scenes: tuple[Path, ...] = ()
    """Scene files in pushgrasp, GTI or VPG format."""
    objects: Path | None = None
    """A directory of URDF, MJCF or mesh files that replace the generated objects of the everyday suites."""
    object_unit: ObjectUnit = "m"
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    same_colour: bool = False
    """Give every object the same color, so that color does not identify the target."""
    target: int | None = None
    """The zero-based object index of the target, for scene files that specify none."""
    task: Literal["target", "clear"] = "target"
    """Lift the target, or clear the table."""
    max_actions: int | None = None
    """The action limit of an episode. The default is the suite's limit, or 10 for scene files."""
    seed: int = 0
    """Selects the episodes. Different seeds have no episode in common."""
    agent: str | None = None
    """dqac, random, blind-grasp, scripted, planner, grasp-only, vpg, git, diffusion, decision-diffuser, or
    a custom agent as module:Name."""
    checkpoint: Path | None = None
    """A run directory or weights file that replaces the shipped weights. evaluate also takes the directory
    of train --seeds."""
    network: str | None = None
    """The module:Name of train --network, which that run's checkpoint needs again."""
    search: str = "belief"
    """The search for a hidden target: belief, tallest (the paper's rule), or a train --agent search run."""
    foresight: Annotated[
        bool, tyro.conf.arg(help="Do not rescore the best pushes in the planar model.", help_behavior_hint="")
    ] = True
    """Whether the planar model rescores the best pushes."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file. The default is tote for the tote suites, and
    otherwise the checkpoint's cell or paper."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    max_tilt: float | None = None
    """The largest gripper tilt from vertical, 0 to 45 degrees. Overrides the cell's max_tilt."""
    masks: Literal["segnet", "click", "text", "truth", "exact"] = "segnet"
    """The source of target masks: SegNet, one click, the target's name as a text query, or ground truth.
    exact also bypasses the cameras."""
    segmenter: Path | None = None
    """SegNet weights that replace the shipped weights."""
    noise: bool = False
    """Add depth noise, holes, edge bleed and calibration error."""
    spec: Path | None = None
    """A file of temporal-logic rules for the shield."""
    decoding: Literal["hard", "robust", "filter", "off"] | None = None
    """How the shield enforces the rules. The default is hard."""
    backend: str = "auto"
    """mujoco, pybullet, coppeliasim, real, or module:Name. auto is mujoco, or pybullet with --gui."""
    coppeliasim: str = COPPELIASIM_ADDRESS
    """HOST:PORT of the running CoppeliaSim, for --backend coppeliasim."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that runs the networks."""
    gui: bool = False
    """Show the simulation in PyBullet's window."""
    steering: tyro.conf.OmitArgPrefixes[Steering] = field(default_factory=Steering)
    """Sampling options of the diffusion agents."""

    def __post_init__(self) -> None:
        if self.backend == "auto":
            object.__setattr__(self, "backend", "pybullet" if self.gui else DEFAULT_BACKEND)
        for name in ("agent", "backend", "network"):
            if callable(factory := getattr(self, name)):
                object.__setattr__(self, name, get_import_name(factory))
        for name, item_type in (("suite", str), ("scenes", Path)):
            value = getattr(self, name)
            items = [value] if isinstance(value, str | Path) else value
            object.__setattr__(self, name, tuple(map(item_type, items)))


@dataclass(frozen=True, kw_only=True)
class Evaluation(Setup):
    """A `Setup`, with the number of episodes and the workers that run them."""

    rounds: int | None = None
    """Episodes per scene, or scenes per generated suite. The default is 30, which lone rounds up to a
    multiple of its object count."""
    workers: int | None = None
    """The number of single-threaded processes, by default one per core. Results do not depend on it."""
    ray: str | None = None
    """The address of a Ray cluster that runs the episodes."""
