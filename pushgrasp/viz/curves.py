"""The figure of training curves: one panel for each metric, with a band over each method's runs."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

METRIC_TITLES = {
    "success_rate": "Episode success",
    "grasp_success_rate": "Greedy grasp success",
    "mean_actions": "Actions per episode",
}
_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "axes.spines.top": False, "axes.spines.right": False}
"""Names are literal text, also with a `$`. Publishers require TrueType fonts in a PDF."""
_MARKERS = "os^Dv*P"
_LEGEND_COLUMN_COUNT, _LABEL_WIDTH = 4, 30


class Band(NamedTuple):
    """The mean and the range over runs at N points. Each has shape (N,), with NaN where no run has data."""

    mean: np.ndarray
    min: np.ndarray
    max: np.ndarray


class MethodCurves(NamedTuple):
    """The smoothed training curves of one method."""

    name: str
    run_count: int
    steps: np.ndarray
    """The simulated actions at each of the N points."""
    covering_run_counts: np.ndarray
    """The number of runs whose curve covers each point."""
    bands: Mapping[str, Band]
    """The band of each key of `METRIC_TITLES`."""


def render_curves(methods: Sequence[MethodCurves], caption: str, formats: Sequence[str]) -> list[bytes]:
    """Return the figure of `methods` with `caption` below it, encoded in each of Matplotlib's `formats`."""
    with matplotlib.style.context(["default", _STYLE]):
        figure, files = _create_figure(methods, caption), []
        for file_format in formats:
            figure.savefig(buffer := io.BytesIO(), format=file_format, dpi=150)
            files.append(buffer.getvalue())
    return files


def _create_figure(methods: Sequence[MethodCurves], caption: str) -> Figure:
    labels = [_format_label(method) for method in methods]
    legend_line_count = -(-len(labels) // _LEGEND_COLUMN_COUNT) * max(
        label.count("\n") + 1 for label in labels
    )
    figure = Figure((12, 4 + 0.22 * legend_line_count), layout="constrained")
    panels = figure.subplots(1, len(METRIC_TITLES), sharex=True)
    for axes, (metric, title) in zip(panels, METRIC_TITLES.items(), strict=True):
        lines = [_draw_band(axes, method, metric, index) for index, method in enumerate(methods)]
        axes.set(xlabel="Simulated actions", ylabel=title, xlim=(0, None), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10), integer=True))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.grid(alpha=0.3)
        if metric.endswith("_rate"):
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(lines, labels, loc="outside upper center", ncols=_LEGEND_COLUMN_COUNT, frameon=False)
    figure.supxlabel(textwrap.fill(caption, 170), fontsize="small", color="0.3")
    return figure


def _draw_band(axes: Axes, method: MethodCurves, metric: str, index: int) -> Line2D:
    """Draw one method, dashed where some of its runs have no curve, and return its legend handle."""
    band, color = method.bands[metric], f"C{index}"
    is_complete = method.covering_run_counts == method.run_count
    axes.fill_between(method.steps, band.min, band.max, color=color, alpha=0.2, linewidth=0)
    axes.plot(method.steps, band.mean, color=color, linestyle="--", linewidth=1)
    # Markers distinguish methods in grayscale, and show a curve of one point.
    marker, interval = _MARKERS[index % len(_MARKERS)], max(len(method.steps) // 8, 1)
    values = np.where(is_complete, band.mean, np.nan)
    return axes.plot(method.steps, values, color=color, marker=marker, markevery=interval, markersize=4)[0]


def _format_label(method: MethodCurves) -> str:
    name = "".join(character if character.isprintable() else " " for character in method.name)
    return textwrap.fill(name + f" ({method.run_count} runs)" * (method.run_count > 1), _LABEL_WIDTH)
