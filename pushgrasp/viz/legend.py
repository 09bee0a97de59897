"""The legend of one step, which the viewer and the figure share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from pushgrasp.core.action import Action
from pushgrasp.viz import maps as palette
from pushgrasp.viz.areas import AREA_OPACITY, Area, compute_areas
from pushgrasp.viz.recording import RecordedStep, Recording

Symbol = Literal["patch", "line", "dashed", "fingers", "arrow", "approach", "ring"]


class LegendEntry(NamedTuple):
    """A label and its symbol, in the colors that the image has after compositing."""

    label: str
    color: Sequence[int]
    edge_color: Sequence[int] = (150, 150, 150)
    symbol: Symbol = "patch"


def create_legend(recording: Recording, step: RecordedStep) -> list[LegendEntry]:
    """Return an entry for each element in the image of `step`, except for the color scale."""
    observation, decision, entries = step.observation, step.decision, []
    if decision is not None:
        entries += _create_action_entries(decision.action, step.push_fraction)
    if observation.target.any():
        entries.append(LegendEntry("target", palette.TARGET_COLOR, palette.TARGET_OUTLINE_COLOR))
    entries.append(LegendEntry("objects, darker if higher", palette.OBJECT_COLOR))
    if np.isnan(observation.height).any():
        entries.append(LegendEntry("unseen", palette.UNOBSERVED_COLOR))
    if decision and (maps := decision.maps) and (maps.feasible & ~maps.allowed).any():
        entries.append(LegendEntry("forbidden by the rules", palette.FORBIDDEN_COLOR))
    if decision and decision.samples is not None:
        forbidden_count = 0 if step.forbidden_samples is None else int(step.forbidden_samples.sum())
        groups: list[tuple[int, str, Sequence[int], Symbol]] = [
            (len(decision.samples) - forbidden_count, "sample", palette.SAMPLE_COLOR, "line"),
            (forbidden_count, "forbidden sample", palette.FORBIDDEN_SAMPLE_COLOR, "dashed"),
        ]
        entries += [
            LegendEntry(f"{count} {noun}{'s' * (count > 1)}", color, color, symbol)
            for count, noun, color, symbol in groups
            if count
        ]
    return entries + create_area_entries(compute_areas(recording.cell, recording.spec))


def create_area_entries(areas: Sequence[Area]) -> list[LegendEntry]:
    """Return one entry for each distinct label in `areas`."""
    return [
        LegendEntry(label, palette.blend_colors(color, palette.TABLE_COLOR, AREA_OPACITY).tolist(), color)
        for label, color in {area.legend_label: area.color for area in areas}.items()
    ]


def _create_action_entries(action: Action, push_fraction: float) -> list[LegendEntry]:
    if action.primitive == "wait":
        return []
    colors = (palette.ACTION_COLOR, palette.ACTION_OUTLINE_COLOR)
    entries = [LegendEntry("fingertips", *colors, "fingers")]
    if push_fraction > 0:
        entries.append(LegendEntry("closing direction" if action.end is None else "push", *colors, "arrow"))
    if push_fraction < 1:
        outline = palette.ACTION_OUTLINE_COLOR
        entries.append(LegendEntry("push not executed", outline, outline, "dashed"))
    if action.tilt > 0:
        entries.append(LegendEntry(f"approach, tilted {action.tilt:.3g}°", *colors, "approach"))
    return entries
