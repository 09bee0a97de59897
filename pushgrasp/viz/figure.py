"""A Matplotlib figure of one step, for papers and notebooks."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from pushgrasp.agents.policy import Affordances
from pushgrasp.agents.sampling.rotations import YAWS, compute_workspace_indices, resample_to_workspace
from pushgrasp.core.action import PRIMITIVES
from pushgrasp.viz import maps as palette
from pushgrasp.viz.areas import AREA_OPACITY, compute_areas, compute_outlines
from pushgrasp.viz.captions import format_action, format_verdict
from pushgrasp.viz.legend import LegendEntry, create_legend
from pushgrasp.viz.maps import (
    compute_half_extents,
    get_scale_maximum,
    overlay_masked_values,
    overlay_values,
    render_background,
)
from pushgrasp.viz.paths import compute_action_polylines
from pushgrasp.viz.recording import RecordedStep, Recording

_ACTION_STYLE: dict[str, Any] = {
    "color": "white",
    "linewidth": 1.0,
    "path_effects": [withStroke(linewidth=2.4, foreground="black")],
}
_UNEXECUTED_STYLE: dict[str, Any] = {"color": "black", "linewidth": 1.0, "linestyle": "--"}
_LEGEND_MARKERS = {
    "fingers": Path([(-1, -0.6), (1, -0.6), (1, 0.6), (-1, 0.6), (-1, -0.6)]),
    "arrow": Path([(-1, 0), (1, 0), (0.4, 0.4), (1, 0), (0.4, -0.4), (1, 0)]),
    "approach": Path([(1, 0), (-1, 0), (-1, 0.4), (-1, -0.4), (-1, 0)]),
}
_COLUMN_COUNT, _CAPTION_LINE_LENGTH = 8, 170
_WIDTH, _LINE_HEIGHT, _INPUT_HEIGHT, _MAP_HEIGHT, _LEGEND_HEIGHT = 12.0, 0.17, 2.9, 1.55, 0.55
"""Layout dimensions, in inches."""


def create_step_figure(recording: Recording, step_index: int) -> Figure:
    """Return a figure of the observation, the action and any maps at the zero-based `step_index`."""
    step = recording.recorded_steps[step_index]
    maps = step.decision.maps if step.decision else None
    caption_lines = _format_caption(recording, step)
    header_height = 0.45 + _LINE_HEIGHT * len(caption_lines)
    row_count = len(maps.values) * len(YAWS) // _COLUMN_COUNT if maps else 0
    height = header_height + _INPUT_HEIGHT + row_count * _MAP_HEIGHT + _LEGEND_HEIGHT
    figure = Figure((_WIDTH, height), dpi=150)
    FigureCanvasAgg(figure)
    target = f", target: {recording.target_name}" if recording.target_name else ""
    title = f"{recording.episode_label}{target}, {recording.agent}, step {step_index + 1}"
    figure.suptitle(title, x=0.02, y=1 - 0.1 / height, ha="left", fontweight="bold", parse_math=False)
    figure.text(0.02, 1 - 0.38 / height, "\n".join(caption_lines), va="top", fontsize=9, parse_math=False)
    inputs_bottom = 1 - (header_height + _INPUT_HEIGHT) / height
    _draw_inputs(figure, recording, step, 1 - (header_height + 0.3) / height, inputs_bottom + 0.5 / height)
    if maps is not None:
        _draw_map_grid(figure, recording, step, maps, inputs_bottom - 0.25 / height, _LEGEND_HEIGHT / height)
    handles = [_create_legend_handle(entry) for entry in create_legend(recording, step)]
    figure.legend(handles=handles, loc="lower center", ncols=6, fontsize=9, frameon=False)
    return figure


def _format_caption(recording: Recording, step: RecordedStep) -> list[str]:
    sentences = [step.reason, step.result]
    if step.decision and (action := format_action(step.decision.action, recording.cell.gripper)):
        sentences.insert(1, f"Action: {action}.")
    for rule, verdict in zip(
        recording.spec.rules if recording.spec else (), recording.verdicts, strict=False
    ):
        sentences.append(f"Rule {rule.text}: {format_verdict(verdict)} in this episode.")
    return textwrap.wrap(" ".join(sentences).strip(), _CAPTION_LINE_LENGTH)


def _create_legend_handle(entry: LegendEntry) -> Artist:
    color, edge_color = _normalize_color(entry.color), _normalize_color(entry.edge_color)
    if entry.symbol == "patch":
        return Patch(facecolor=color, edgecolor=edge_color, label=entry.label)
    if entry.symbol in _LEGEND_MARKERS:
        marker = {"marker": _LEGEND_MARKERS[entry.symbol], "markersize": 14, "markerfacecolor": "none"}
        return Line2D([], [], linestyle="none", label=entry.label, **marker, **_ACTION_STYLE)  # type: ignore[arg-type]
    return Line2D([], [], color=color, linestyle="--" if entry.symbol == "dashed" else "-", label=entry.label)


def _draw_inputs(figure: Figure, recording: Recording, step: RecordedStep, top: float, bottom: float) -> None:
    """Draw a camera image, the color and height maps, and the target or belief between `top` and `bottom`."""
    observation, decision, image = step.observation, step.decision, step.oblique_image
    widths = [4] * bool(image) + [3] * 3
    layout = {"left": 0.02 if image else 0.06, "right": 0.98, "wspace": 0.25, "top": top, "bottom": bottom}
    panels = figure.subplots(1, len(widths), width_ratios=widths, gridspec_kw=layout)
    color_axes, height_axes, target_axes = panels[-3:]
    if image is not None:
        panels[0].set_axis_off()
        panels[0].set_title(f"Camera at {image.tilt:.0f}°", fontsize=10)
        panels[0].imshow(image.color)
        _draw_action(panels[0], recording, step, image.camera.project)
    _draw_top_view(color_axes, recording, observation.color)
    height_scale = {"cmap": "gray", "vmin": 0, "vmax": recording.height_scale_mm}
    height_image = _draw_top_view(height_axes, recording, 1000 * observation.height, True, **height_scale)
    height_axes.set_facecolor(_normalize_color(palette.UNOBSERVED_COLOR))
    figure.colorbar(height_image, height_axes.inset_axes((1.02, 0, 0.04, 1))).ax.tick_params(labelsize=8)
    if decision is not None and decision.belief is not None:
        _draw_top_view(target_axes, recording, decision.belief, cmap="copper", vmin=0, vmax=1)
        target_title = "Search belief"
    else:
        _draw_top_view(target_axes, recording, render_background(observation))
        _draw_target_outline(target_axes, step)
        target_title = "Target and samples" if decision and decision.samples is not None else "Target"
    _draw_samples(target_axes, recording, step)
    for axes in (color_axes, target_axes):
        _draw_action(axes, recording, step)
    for axes, title in zip(panels[-3:], ("Colour", "Height, mm", target_title), strict=True):
        axes.set_title(title, fontsize=10)
        axes.set_xlabel("x, m", fontsize=8)
        axes.tick_params(labelsize=8, labelleft=axes is color_axes)
        axes.locator_params(nbins=5)
    color_axes.set_ylabel("y, m", fontsize=8)


def _draw_action(
    axes: Axes,
    recording: Recording,
    step: RecordedStep,
    project: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> None:
    """Draw the action of `step`. `project` maps (N, 3) world points to the data coordinates of `axes`."""
    groups = step.compute_polylines(recording.cell.gripper)
    for polylines, style in zip(groups, (_ACTION_STYLE, _UNEXECUTED_STYLE), strict=True):
        for polyline in polylines:
            axes.plot(*project(polyline)[:, :2].T, scalex=False, scaley=False, **style)


def _draw_target_outline(axes: Axes, step: RecordedStep) -> None:
    for outline in compute_outlines(step.observation.target, step.observation.workspace):
        axes.plot(*outline.T, color=_normalize_color(palette.TARGET_OUTLINE_COLOR), linewidth=0.8)


def _draw_samples(axes: Axes, recording: Recording, step: RecordedStep) -> None:
    if step.decision is None or (samples := step.decision.samples) is None:
        return
    for index in range(len(samples)):
        is_forbidden = step.forbidden_samples is not None and step.forbidden_samples[index]
        color, style = (palette.FORBIDDEN_SAMPLE_COLOR, "--") if is_forbidden else (palette.SAMPLE_COLOR, "-")
        for polyline in compute_action_polylines(samples[index], recording.cell.gripper):
            axes.plot(*polyline[:, :2].T, style, color=_normalize_color(color), linewidth=0.4, zorder=1)


def _draw_map_grid(
    figure: Figure, recording: Recording, step: RecordedStep, maps: Affordances, top: float, bottom: float
) -> None:
    """Draw one panel for each primitive and rotation, and the color bars, between `top` and `bottom`."""
    workspace = step.observation.workspace
    indices = compute_workspace_indices(maps.centre, maps.cell, maps.values.shape[-1], workspace)
    values, allowed = (
        resample_to_workspace(maps.values, indices, np.nan),
        resample_to_workspace(maps.allowed, indices, False),
    )
    forbidden = resample_to_workspace(maps.feasible & ~maps.allowed, indices, False)
    background, maximum = render_background(step.observation), get_scale_maximum(maps)
    half_extents = compute_half_extents(maps)
    layout = {"left": 0.02, "right": 0.92, "top": top, "bottom": bottom, "wspace": 0.05, "hspace": 0.2}
    panels = figure.subplots(values[..., 0, 0].size // _COLUMN_COUNT, _COLUMN_COUNT, gridspec_kw=layout)
    for axes, index in zip(panels.flat, np.ndindex(values.shape[:2]), strict=True):
        image = background
        if recording.whole_workspace:
            image = overlay_masked_values(image, np.where(allowed[index], np.nan, values[index]), maximum)
        image = overlay_values(image, np.where(allowed[index], values[index], np.nan), maximum)
        image[forbidden[index]] = palette.FORBIDDEN_COLOR
        _draw_top_view(axes, recording, image, show_labels=False)
        _draw_target_outline(axes, step)
        if is_selected := maps.best is not None and tuple(maps.best[:2]) == index:
            _draw_action(axes, recording, step)
        primitive, rotation = index
        if not recording.whole_workspace:
            half_extent = min(half_extents[primitive], (workspace.high - workspace.low).min() / 2)
            center = maps.centre.clip(workspace.low + half_extent, workspace.high - half_extent)
            x_limits, y_limits = center[:, None] + (-half_extent, half_extent)
            axes.set(xlim=x_limits, ylim=y_limits)
        title = f"{PRIMITIVES[primitive]} {np.degrees(YAWS[rotation]):g}°" + ", taken" * is_selected
        axes.set_title(title, fontsize=8, y=1, pad=3, fontweight="bold" if is_selected else "normal")
        axes.set_axis_off()
    color_bars = {"value of an allowed action; masked actions have no color": palette.COLORMAP}
    if recording.whole_workspace:
        table = np.full((1, 256, 3), palette.TABLE_COLOR, np.uint8)
        color_bars = {
            "value of an allowed action": palette.COLORMAP,
            "value of a masked action": overlay_masked_values(table, np.linspace(0, 1, 256)[None], 1)[0],
        }
    bar_height = (top - bottom) / len(color_bars)
    for number, (label, colors) in enumerate(color_bars.items(), 1):
        scale = ScalarMappable(Normalize(0, maximum), ListedColormap(colors / 255))
        bar_axes = figure.add_axes((0.93, top - bar_height * number, 0.012, 0.94 * bar_height))
        figure.colorbar(scale, bar_axes, label=label)


def _draw_top_view(
    axes: Axes, recording: Recording, image: np.ndarray, show_labels: bool = True, **style: Any
) -> AxesImage:
    """Draw `image` over the workspace, with the areas of `recording`. `style` is passed to `imshow`."""
    workspace = recording.recorded_steps[0].observation.workspace
    artist = axes.imshow(
        image, origin="lower", extent=(*workspace.x, *workspace.y), interpolation="nearest", **style
    )
    axes.autoscale(False)
    clip_path = Path(np.array([workspace.x, workspace.y])[(0, 1), [(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]])
    for area in compute_areas(recording.cell, recording.spec):
        outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in area.rings))
        color = _normalize_color(area.color)
        patch = PathPatch(outline, facecolor=(*color, AREA_OPACITY), edgecolor=color, linewidth=1)
        axes.add_patch(patch).set_clip_path(clip_path, axes.transData)
        if show_labels and area.name:
            x, y = area.rings[0][3]
            axes.text(x, y, area.name, color=color, size=7, va="bottom", clip_on=True)
    return artist


def _normalize_color(color: Sequence[int]) -> tuple[float, float, float]:
    return color[0] / 255, color[1] / 255, color[2] / 255
