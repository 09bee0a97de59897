"""`pushgrasp doctor`."""

from dataclasses import dataclass
from typing import Literal

from pushgrasp.cells.option import CellOption
from pushgrasp.core.address import COPPELIASIM_ADDRESS
from pushgrasp.core.errors import PushGraspError
from pushgrasp.evaluation.settings import REAL_BACKEND
from pushgrasp.sim.simulator import DEFAULT_BACKEND


@dataclass(frozen=True, kw_only=True)
class Options:
    backend: str = DEFAULT_BACKEND
    """pybullet, mujoco, coppeliasim or module:Name, for the contract checks; or real. No device moves."""
    cell: CellOption = None
    """The cell to check in; for real, a TOML file that names the robot."""
    coppeliasim: str = COPPELIASIM_ADDRESS
    """HOST:PORT of the running CoppeliaSim, for that back end."""
    ray: str | None = None
    """The address of a Ray cluster to run a test job on, instead of a local worker."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device to check."""


def run(options: Options) -> None:
    from pushgrasp.cells.loading import load_cell
    from pushgrasp.diagnostics.checks import run_checks

    cell, failures = load_cell(options.cell), []
    if options.backend == REAL_BACKEND:
        cell.get_robot()
    for result in run_checks(options.backend, cell, options.coppeliasim, options.ray, options.device):
        line = f"{result.subject}: {result.detail}" if result.detail else result.subject
        print(f"{'ok  ' if result.passed else 'FAIL'} {line}", flush=True)
        if not result.passed:
            failures.append(line)
    if failures:
        raise PushGraspError(failures[0] + (f" (and {len(failures) - 1} more)" if failures[1:] else ""))
    print("All checks passed.")
