"""The checks of `pushgrasp doctor`. Each imports its own dependencies, as those may be what is missing."""

import contextlib
import functools
import re
from collections.abc import Callable, Generator, Iterator
from importlib import metadata
from typing import TYPE_CHECKING, NamedTuple

from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import BackendError, PushGraspError
from pushgrasp.evaluation.settings import REAL_BACKEND

if TYPE_CHECKING:
    from pushgrasp.sim.simulator import Simulator

_DISTRIBUTION_BY_EXTRA = {
    "coppeliasim": "coppeliasim-zmqremoteapi-client",
    "hardware": "ur-rtde",
    "ray": "ray",
}


class CheckResult(NamedTuple):
    subject: str
    passed: bool
    detail: str


def run_checks(backend: str, cell: Cell, address: str, ray: str | None, device: str) -> Iterator[CheckResult]:
    """Yield the result of each check as soon as it is available."""
    libraries = _run_check("libraries", _check_libraries)
    yield libraries
    if not libraries.passed:
        return
    yield _run_check("extras", _describe_extras)
    is_reachable = (
        yield from _check_real_cell(cell)
        if backend == REAL_BACKEND
        else _check_simulator(backend, cell, address)
    )
    if not is_reachable:
        return
    yield _run_check("device", functools.partial(_describe_device, device))
    yield _run_check("shipped policy", functools.partial(_check_policy, cell, device))
    yield _run_check("shipped segmenter", _check_segmenter)
    yield _run_check("workers", functools.partial(_check_workers, ray))


def _run_check(subject: str, check: Callable[[], str | None]) -> CheckResult:
    try:
        return CheckResult(subject, True, check() or "")
    except PushGraspError as error:
        return CheckResult(subject, False, str(error))
    # A broken installation can raise any exception, which this command exists to report.
    except Exception as error:
        return CheckResult(subject, False, f"{type(error).__name__}: {error}")


def _get_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _check_libraries() -> str:
    names = [
        re.split(r"[^\w.-]", line)[0] for line in metadata.requires("pushgrasp") or () if ";" not in line
    ]
    if missing := [name for name in names if _get_version(name) is None]:
        raise PushGraspError(f"not installed: {', '.join(missing)}; run pip install {' '.join(missing)}")
    return f"all {len(names)}; " + ", ".join(
        f"{name} {_get_version(name)}"
        for name in ("torch", "pybullet", "mujoco", "numba")
        if _get_version(name)
    )


def _describe_extras() -> str:
    return "; ".join(
        f"{extra} {_get_version(name) or f'is not installed (pip install pushgrasp[{extra}])'}"
        for extra, name in _DISTRIBUTION_BY_EXTRA.items()
    )


def _check_real_cell(cell: Cell) -> Generator[CheckResult, None, bool]:
    """Yield the results of the hardware checks, and return whether all passed."""
    from pushgrasp.diagnostics.hardware_checks import create_hardware_checks

    passed = True
    for subject, check in create_hardware_checks(cell).items():
        yield (result := _run_check(subject, check))
        passed &= result.passed
    return passed


def _check_simulator(backend: str, cell: Cell, address: str) -> Generator[CheckResult, None, bool]:
    """Yield the results of the contract checks, and return whether `backend` could be opened."""
    simulators: list[Simulator] = []

    def open_backend() -> str:
        from pushgrasp.sim.simulator import open_simulator

        # The contract checks assume the `paper` cell's workspace.
        simulators.append(open_simulator(backend, Cell(arm=cell.arm, gripper=cell.gripper), address=address))
        thickness, width = simulators[0].gripper.finger_thickness, simulators[0].gripper.finger_width
        return f"fingertips {1000 * thickness:.1f} mm thick and {1000 * width:.1f} mm wide"

    yield _run_check(backend, open_backend)
    if not simulators:
        return False
    from pushgrasp.sim.contract import CHECKS

    with contextlib.closing(simulators[0]) as simulator:
        for check in CHECKS:
            yield _run_check(
                f"{backend}: {check.__name__.replace('_', ' ')}", functools.partial(check, simulator)
            )
    return True


def _describe_device(name: str) -> str:
    import torch

    from pushgrasp.networks.device import find_device

    device = find_device(name)
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def _check_policy(cell: Cell, device: str) -> str:
    import numpy as np

    from pushgrasp.agents.registry import load_policy
    from pushgrasp.core.observation import Observation
    from pushgrasp.scenes.placement import find_free_area

    workspace = cell.workspace
    positions = workspace.to_world(np.moveaxis(np.indices(workspace.shape), 0, -1))
    cube_mask = np.abs(positions - find_free_area(cell).centre).max(axis=-1) < 0.025
    color = np.where(cube_mask[..., None], (220, 40, 40), 60).astype(np.uint8)
    policy = load_policy(cell=cell, device=device)
    policy.reset()
    action = policy.act(Observation(workspace, 0.05 * cube_mask, color, cube_mask))
    if action.primitive != "grasp" or not cube_mask[tuple(workspace.to_cell(action.position[:2]))]:
        raise PushGraspError(f"expected a grasp of a single cube, got {action}")
    return "grasps a single cube"


def _check_segmenter() -> str:
    from pushgrasp.perception.segmenter import load_segmenter

    load_segmenter()
    return "loads"


def _check_workers(ray: str | None) -> str:
    from pushgrasp.core.parallel.workers import Workers

    with Workers(None, ray) as workers:
        (worker_version,) = workers.submit_jobs(_get_version, ["pushgrasp"]).wait_for_results()
        if worker_version != _get_version("pushgrasp"):
            raise BackendError(
                f"a worker has pushgrasp {worker_version}, and this process {_get_version('pushgrasp')}"
            )
        return f"{workers.count} on Ray at {ray}" if ray else f"{workers.count} local"
