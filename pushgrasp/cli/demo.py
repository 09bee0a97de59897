"""`pushgrasp demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pushgrasp.cells.option import CellOption
from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.evaluation.settings import Setup
from pushgrasp.scenes.units import ObjectUnit


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path = Path("runs/demo")
    """The output directory for animation.gif and index.html."""
    case: str | None = None
    """loose-1 to 4, tight-1 to 8, occluded-1 to 4, packed, pile, lone, heap, standing, buried, tote or
    tote-alone. The default is tight-2, or heap with --objects."""
    objects: Path | None = None
    """A directory of URDF, MJCF or mesh files that replace the generated objects of the everyday suites."""
    object_unit: ObjectUnit = "m"
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file. The default is tote for the tote suites, and
    otherwise the checkpoint's cell or paper."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    max_tilt: float | None = None
    """The largest gripper tilt from vertical, 0 to 45 degrees. Overrides the cell's max_tilt."""
    masks: Literal["segnet", "click", "truth", "exact"] = "segnet"
    """The source of target masks: SegNet, one click, or ground truth. exact also bypasses the cameras."""
    seed: int = 2
    """Selects the rotation, offset and colors of the scene."""
    agent: str | None = None
    """An agent name of evaluate, or a custom agent as module:Name."""
    checkpoint: Path | None = None
    """A run directory or weights file that replaces the shipped weights."""
    spec: Path | None = None
    """A file of temporal-logic rules for the shield."""
    decoding: Literal["hard", "robust", "filter", "off"] | None = None
    """How the shield enforces the rules. The default is hard."""
    backend: str = Setup.backend
    """mujoco, pybullet, coppeliasim, or module:Name. auto is mujoco, or pybullet with --gui."""
    coppeliasim: str = COPPELIASIM_ADDRESS
    """HOST:PORT of the running CoppeliaSim, for --backend coppeliasim."""
    gui: bool = False
    """Show the simulation in PyBullet's window."""


def run(options: Options) -> None:
    """Run one episode, write its animation and viewer, and print a description of each step."""
    from pushgrasp.evaluation.inspection.episodes import ANIMATION_FILE, inspect
    from pushgrasp.evaluation.inspection.settings import Inspection
    from pushgrasp.storage.results import check_output_conflicts
    from pushgrasp.viz.captions import find_glossary_terms
    from pushgrasp.viz.viewer import PAGE_FILE

    check_output_conflicts(options.out, PAGE_FILE, ANIMATION_FILE)
    settings = {name: value for name, value in vars(options).items() if name != "out"}
    settings["case"] = options.case or ("heap" if options.objects else "tight-2")
    result = inspect(Inspection(**settings, video=True))
    page = result.save(options.out)
    recording = result.episodes[0][0]
    for number, step in enumerate(recording.recorded_steps, 1):
        print(f"{number}. {step.reason} {step.result}" if step.decision else step.result)
    print(recording.summary, end="\n\n")
    for term, definition in find_glossary_terms(step.reason for step in recording.recorded_steps).items():
        print(f"  {term}: {definition}.")
    animation = f"; the animation alone is {options.out / ANIMATION_FILE}" if result.animation else ""
    print(f"\nOpen {page}{animation}")
