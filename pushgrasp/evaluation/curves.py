"""Training curves of several runs: their grouping into methods, their smoothing, and the files of `plot`."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pushgrasp.core.errors import InputError
from pushgrasp.evaluation.labels import check_names, derive_names, format_csv_rows
from pushgrasp.storage.curve import CURVE_FILE, read_curve
from pushgrasp.storage.results import write_result
from pushgrasp.storage.run import SETTINGS_FILE
from pushgrasp.storage.seeds import get_seed_directory, read_seeds
from pushgrasp.storage.weights import WEIGHTS_FILE
from pushgrasp.viz.curves import Band, MethodCurves, render_curves

PNG_FILE, PDF_FILE, CSV_FILE = "curves.png", "curves.pdf", "curves.csv"
MAX_DIRECTORY_COUNT, MAX_WINDOW = 64, 10**12
MAX_POINT_COUNT = 200
"""The limit of evenly spaced rounds in each method's curve, which also has the last round of each run."""


def plot(
    runs: Sequence[str | Path],
    out: str | Path | None = None,
    names: Sequence[str] | None = None,
    window: int | None = None,
) -> dict[str, Any]:
    """Plot the success of `runs` against their simulated actions.

    Args:
        runs: Output directories of `train`. The runs of a `train --seeds` directory are one method.
        out: The output directory for curves.png, curves.pdf and curves.csv.
        names: A method name for each directory. Directories with equal names are pooled as training seeds.
        window: The number of simulated actions over which each point is averaged. The default is about a
            tenth of the shortest method, and at least one round.

    Returns:
        "rows", one dict for each method and point, as in the CSV file, and the figure's "caption".
    """
    if window is not None and not 1 <= window <= MAX_WINDOW:
        raise InputError(f"--window must be in [1, {MAX_WINDOW:,}], got {window}")
    curves = _read_methods([Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)], names)
    window = window or _compute_default_window(list(curves.values()))
    methods = [_smooth_method(name, run_curves, window) for name, run_curves in curves.items()]
    rows = [row for method in methods for row in _create_rows(method, window)]
    caption = _format_caption(methods, window)
    if out is not None:
        png, pdf = render_curves(methods, caption, ("png", "pdf"))
        write_result(out, {PNG_FILE: png, PDF_FILE: pdf, CSV_FILE: format_csv_rows(rows, ("method",))})
    return {"rows": rows, "caption": caption}


def _read_methods(directories: list[Path], names: Sequence[str] | None) -> dict[str, list[np.ndarray]]:
    """Return the curves of each method's runs. A curve has the columns of `CurveRow`, shape (rounds, 6)."""
    if not 1 <= len(directories) <= MAX_DIRECTORY_COUNT:
        raise InputError(f"plot takes 1 to {MAX_DIRECTORY_COUNT} run directories, got {len(directories)}")
    check_names(names, len(directories))
    methods: dict[str, dict[Path, np.ndarray]] = {}
    for name, directory in zip(
        names or derive_names([[path] for path in directories]), directories, strict=True
    ):
        # A file name may hold bytes that are not UTF-8.
        curves = methods.setdefault(os.fsencode(name).decode(errors="replace"), {})
        for run, curve in _read_runs(directory).items():
            if run.resolve() in curves:
                raise InputError(f"{run} is given twice for the method {name}")
            curves[run.resolve()] = curve
    return {name: list(curves.values()) for name, curves in methods.items()}


def _read_runs(directory: Path) -> dict[Path, np.ndarray]:
    """Return the curve of each run in `directory`. Raises `InputError` with the cause if there is none."""
    runs = [get_seed_directory(directory, seed) for seed in read_seeds(directory)] or [directory]
    if curves := {run: np.array(rows) for run in runs if (rows := read_curve(run))}:
        for run in (run for run in runs if run not in curves):
            logging.getLogger("pushgrasp").warning("%s has no %s yet, and is left out", run, CURVE_FILE)
        return curves
    if not (runs[0] / SETTINGS_FILE).is_file():
        raise InputError(
            f"{directory} holds no training run: pass the output directories of `pushgrasp train`"
        )
    if not (runs[0] / WEIGHTS_FILE).is_file():
        raise InputError(f"{directory} has no checkpoint yet, and therefore no {CURVE_FILE}")
    raise InputError(
        f"{directory} has no {CURVE_FILE}: runs of earlier releases did not record one, and neither do the "
        "search, the diffusion agents and SegNet. TensorBoard shows their logs"
    )


def _compute_default_window(methods: list[list[np.ndarray]]) -> int:
    shortest_length = min(max(curve[-1, 0] for curve in curves) for curves in methods)
    round_size = max(np.diff(curve[:, 0]).max(initial=1) for curves in methods for curve in curves)
    return int(max(float(f"{shortest_length / 10:.1g}"), round_size))


def _smooth_method(name: str, curves: list[np.ndarray], window: int) -> MethodCurves:
    first_steps, last_steps = np.array([curve[[0, -1], 0] for curve in curves]).T
    round_ends = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    grid = np.linspace(round_ends[0], round_ends[-1], MAX_POINT_COUNT)
    steps = np.unique([*round_ends[np.searchsorted(round_ends, grid)], *last_steps])
    is_covered = (first_steps[:, None] <= steps) & (steps <= last_steps[:, None])
    runs = [_smooth_run(curve, steps, window) for curve in curves]
    bands = {}
    for metric in runs[0]:
        values = np.ma.masked_invalid(np.where(is_covered, [run[metric] for run in runs], np.nan))
        statistics = (values.mean(axis=0), values.min(axis=0), values.max(axis=0))
        bands[metric] = Band(*(statistic.filled(np.nan) for statistic in statistics))
    return MethodCurves(name, len(curves), steps, is_covered.sum(axis=0), bands)


def _smooth_run(curve: np.ndarray, steps: np.ndarray, window: int) -> dict[str, np.ndarray]:
    """Return each metric at `steps`, over the rounds that ended within `window` of the last one before it.

    A value is NaN if those rounds have no episode or no grasp.
    """
    totals = np.vstack([np.zeros(curve.shape[1] - 1), curve[:, 1:].cumsum(axis=0)])
    ends = np.searchsorted(curve[:, 0], steps, "right")
    starts = np.searchsorted(curve[:, 0], curve[np.maximum(ends - 1, 0), 0] - window, "right")
    episodes, successes, actions, grasps, grasp_successes = (totals[ends] - totals[starts]).T
    with np.errstate(invalid="ignore", divide="ignore"):
        return {
            "success_rate": successes / episodes,
            "grasp_success_rate": grasp_successes / grasps,
            "mean_actions": actions / episodes,
        }


def _create_rows(method: MethodCurves, window: int) -> Iterator[dict[str, Any]]:
    for index, (steps, run_count) in enumerate(zip(method.steps, method.covering_run_counts, strict=True)):
        row = {"method": method.name, "steps": int(steps), "window": window, "runs": int(run_count)}
        for metric, band in method.bands.items():
            for column, values in zip((metric, f"{metric}_min", f"{metric}_max"), band, strict=True):
                row[column] = None if np.isnan(values[index]) else float(values[index])
        yield row


def _format_caption(methods: Sequence[MethodCurves], window: int) -> str:
    caption = (
        f"Training episodes, with exploration. Each point averages the preceding {window:,} simulated "
        "actions. A failed episode counts as its limit of actions."
    )
    if any(method.run_count > 1 for method in methods):
        caption += " A line is the mean over a method's runs, and its band is their range."
    if any(method.covering_run_counts.min() < method.run_count for method in methods):
        caption += " A dashed line covers only some of the runs."
    return caption
