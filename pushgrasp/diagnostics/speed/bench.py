"""The benchmark's entry point, which runs every timing and collects the results."""

import contextlib
import importlib.util
import platform
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pushgrasp.agents.registry import load_policy
from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.errors import BackendError, InputError
from pushgrasp.core.parallel.workers import get_available_core_count
from pushgrasp.diagnostics.speed import library, simulation
from pushgrasp.diagnostics.speed.commands import time_commands
from pushgrasp.diagnostics.speed.simulation import DROPPED, HEAP, PACKED
from pushgrasp.diagnostics.speed.timing import Timing
from pushgrasp.envs.sensing import SensorConfig
from pushgrasp.envs.task import Task
from pushgrasp.scenes.generators import pile
from pushgrasp.scenes.objects import load_objects
from pushgrasp.scenes.scene import Body
from pushgrasp.scenes.suites import SceneGenerator, get_held_out_objects
from pushgrasp.scenes.units import ObjectUnit
from pushgrasp.sim.simulator import BACKENDS, DEFAULT_BACKEND, Simulator, find_backend, open_simulator

SCENE_COUNT = 40
"""The number of scenes of each type. One push and one grasp are timed in each scene."""
_ACTION_FEATURE = "action and heightmaps"


def run_benchmark(
    *,
    quick: bool = False,
    more_checkout: Path | None = None,
    backends: Sequence[str] = (),
    cell: Cell = PAPER,
    objects: Path | None = None,
    object_unit: ObjectUnit = "m",
    on_timing: Callable[[Timing], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the simulation rate, the decision time and, unless `quick`, the timing of every feature.

    Args:
        quick: Skip the other features, the heap unless `objects` is set, and engines not in `backends`.
        more_checkout: A checkout of arc-l/more, which is timed in the same run.
        backends: The engines to compare. The top-level metrics and the other features use the first.
        cell: The cell in which actions are simulated. The other features are timed in the `paper` cell.
        objects: A directory of objects for the heap, instead of generated shapes.
        object_unit: The length unit of the bare meshes in `objects`.
        on_timing: Called with each timing as soon as it is measured.
    """
    names = list(dict.fromkeys(backends or [DEFAULT_BACKEND, *([] if quick else _list_installed_engines())]))
    if external := [name for name in names if name == "real" or find_backend(name).shared]:
        raise InputError(f"bench times only engines that run in its own process, got --backend {external[0]}")
    if more_checkout is not None and importlib.util.find_spec("pybullet") is None:
        raise BackendError("--more requires PyBullet: pip install pybullet")
    bodies: tuple[Body, ...] | None
    if objects is not None:
        bodies = load_objects(objects, object_unit)
    elif object_unit != "m":
        raise InputError(f"--object-unit {object_unit} requires --objects")
    else:
        bodies = None if quick else get_held_out_objects()
    generators = simulation.create_scene_generators(cell, bodies)
    peer_ms = None if more_checkout is None else simulation.measure_peer_action_ms(more_checkout)
    engine_metrics, timings = {}, []

    def record_timings(new_timings: Iterable[Timing]) -> None:
        for timing in new_timings:
            timings.append(timing)
            on_timing(timing)

    for name in names:
        with contextlib.closing(open_simulator(name, cell)) as simulator:
            durations, engine_metrics[name] = _measure_engine(simulator, generators, quick, peer_ms)
        feature = f"{_ACTION_FEATURE}, {name}" if len(names) > 1 else _ACTION_FEATURE
        record_timings(Timing(feature, "Python", size, ms) for size, ms in durations.items())
    with (
        contextlib.closing(open_simulator(names[0], PAPER)) as simulator,
        tempfile.TemporaryDirectory() as directory,
    ):
        task = Task(simulator, SensorConfig("exact"))
        scenes = library.sample_packed_scenes(task)
        metrics = {
            **engine_metrics[names[0]],
            "decision_ms": library.measure_decision_ms(load_policy(), scenes, PAPER.workspace),
        }
        if not quick:
            large_pile_ms = simulation.measure_action_ms(task, partial(pile, count=100, half_side=0.19), 2)
            record_timings([Timing(_ACTION_FEATURE, "Python", "100 dropped", large_pile_ms)])
            record_timings(library.time_decisions(scenes))
            record_timings(library.time_perception(scenes[0]))
            record_timings(library.time_storage(Path(directory)))
            record_timings(library.time_environments(task, Path(directory), names[0]))
            record_timings(time_commands(scenes[0], Path(directory), names[0]))
    if peer_ms is not None:
        metrics["peer_actions_per_second"] = 1000 / peer_ms
    machine = {
        "cores": get_available_core_count(),
        "platform": platform.platform(),
        "python": platform.python_version(),
    }
    return {**metrics, "backends": engine_metrics, "machine": machine, "timings": list(map(asdict, timings))}


def _list_installed_engines() -> list[str]:
    return [
        name for name, backend in BACKENDS.items() if not backend.shared and importlib.util.find_spec(name)
    ]


def _measure_engine(
    simulator: Simulator, generators: dict[str, SceneGenerator], quick: bool, peer_ms: float | None
) -> tuple[dict[str, float], dict[str, Any]]:
    """Return the mean milliseconds per action for each of `generators`, and the metrics of the engine."""
    task = Task(simulator, SensorConfig("exact"))
    durations = {
        size: simulation.measure_action_ms(task, generator, SCENE_COUNT)
        for size, generator in generators.items()
    }
    metrics: dict[str, Any] = {"actions_per_second": 2000 / (durations[PACKED] + durations[DROPPED])}
    if HEAP in durations:
        metrics["heap_actions_per_second"] = 1000 / durations[HEAP]
    if peer_ms is not None:
        # The scenes of arc-l/more are packed, so the ratio uses the packed scenes.
        metrics["times_the_peer"] = peer_ms / durations[PACKED]
    if hasattr(simulator, "get_max_penetration"):
        scene_count = SCENE_COUNT // (8 if quick else 2)
        metrics["penetration_mm"] = {
            size: simulation.measure_penetration_mm(simulator, generator, scene_count)
            for size, generator in generators.items()
        }
    return durations, metrics
