"""`pushgrasp bench`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pushgrasp.cells.option import CellOption
from pushgrasp.scenes.units import ObjectUnit


@dataclass(frozen=True)
class Options:
    json: bool = False
    """Print only the results, as JSON. Progress goes to stderr."""
    quick: bool = False
    """Measure only the simulation rate and the decision time. The full benchmark takes minutes."""
    backend: tuple[str, ...] = ()
    """The engines to compare: mujoco, pybullet or module:Name. The top-level metrics are the first one's. The
    default is every installed engine, or mujoco with --quick."""
    cell: CellOption = None
    """paper, table, one-camera, bin, tote, or a TOML file."""
    gripper: str | None = None
    """rg2, rg2-110, 2f85, panda, or a JSON file of dimensions. Overrides the cell's gripper."""
    objects: Path | None = None
    """A directory of URDF, MJCF or mesh files that replace the generated objects of the heap of 15."""
    object_unit: ObjectUnit = "m"
    """The length unit of the bare meshes in --objects. URDF and MJCF files define their own scale."""
    more: Path | None = None
    """A checkout of arc-l/more to time in the same run. Its code is executed."""


def run(options: Options) -> None:
    import json

    from pushgrasp.cells.loading import load_cell
    from pushgrasp.diagnostics.speed.bench import run_benchmark
    from pushgrasp.diagnostics.speed.timing import Timing
    from pushgrasp.evaluation.formatting import format_markdown_table

    cell = load_cell(options.cell, options.gripper)

    def print_timing(timing: Timing) -> None:
        print(f"{timing.feature}, {timing.size}: {timing.ms:,.1f} ms", file=sys.stderr, flush=True)

    results = run_benchmark(
        quick=options.quick,
        more_checkout=options.more,
        backends=options.backend,
        cell=cell,
        objects=options.objects,
        object_unit=options.object_unit,
        on_timing=print_timing,
    )
    if options.json:
        print(json.dumps(results, indent=1))
        return
    print(
        format_markdown_table([{**row, "ms": f"{row['ms']:,.1f}"} for row in results["timings"]]), end="\n\n"
    )
    for name, metrics in results["backends"].items():
        print(f"{name}: {_format_engine_metrics(metrics)}")
    if options.more is not None:
        print(f"arc-l/more: {results['peer_actions_per_second']:.2f} actions a second.")
    print(f"{results['decision_ms']:.1f} ms a decision.")


def _format_engine_metrics(metrics: dict[str, Any]) -> str:
    parts = [f"{metrics['actions_per_second']:.1f} actions a second on one core"]
    if "heap_actions_per_second" in metrics:
        parts.append(f"{metrics['heap_actions_per_second']:.1f} in the heap")
    if "times_the_peer" in metrics:
        parts.append(f"{metrics['times_the_peer']:.0f}× arc-l/more on packed scenes")
    for size, depths in metrics.get("penetration_mm", {}).items():
        parts.append(
            f"\n  {size}: deepest penetration {depths['deepest']:.1f} mm (median {depths['median']:.1f})"
        )
    return "; ".join(parts).replace("; \n", "\n")
