"""Outlines of fixtures, and of the regions and fences of a specification, in world coordinates."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.core.cell import Cell
from pushgrasp.core.workspace import Workspace
from pushgrasp.viz.paths import UNIT_SQUARE

if TYPE_CHECKING:
    from pushgrasp.safety.formula import Formula
    from pushgrasp.safety.specification import Specification

FIXTURE_COLOR, RULE_COLOR = (138, 90, 43), (163, 18, 60)
AREA_OPACITY = 0.13
_MAX_COORDINATE = 10.0
"""The coordinate, in meters, that replaces an unbounded side of a region."""
_FENCE_RESOLUTION, _FENCE_MARGIN = 0.001, 0.02
"""The spacing of the grid on which a fence is evaluated, and its margin around the workspace, in meters."""
_FENCE_SUBJECTS = {("x", "y"): "the fingertips", ("target_x", "target_y"): "the target"}


@dataclass(frozen=True, eq=False)
class Area:
    """A region of the table that is drawn with an outline and a translucent fill."""

    legend_label: str
    color: tuple[int, int, int]
    rings: tuple[np.ndarray, ...]
    """Closed (N, 2) outlines in world (x, y). A hole has the opposite winding."""
    name: str = ""
    """The label that is drawn next to the area."""


@functools.lru_cache(maxsize=4)
def compute_areas(cell: Cell, spec: Specification | None) -> tuple[Area, ...]:
    """Return the fixtures of `cell`, the regions of `spec`, and the areas outside the fences of `spec`."""
    areas = [
        Area("fixture", FIXTURE_COLOR, (_create_rectangle(fixture.min[:2], fixture.max[:2]),))
        for fixture in cell.fixtures
    ]
    for region in spec.regions if spec else ():
        low, high = np.clip([region.x, region.y], -_MAX_COORDINATE, _MAX_COORDINATE).T
        areas.append(Area("region in the rules", RULE_COLOR, (_create_rectangle(low, high),), region.name))
    for rule in spec.rules if spec else ():
        areas += _find_fences(rule.formula, cell.workspace)
    return tuple(areas)


def compute_outlines(mask: np.ndarray, workspace: Workspace) -> tuple[np.ndarray, ...]:
    """Return the closed (N, 2) world outlines of the (H, W) Boolean `mask` over `workspace`."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = [workspace.to_world(cv2.approxPolyDP(contour, 0.7, True)[:, 0, ::-1]) for contour in contours]
    return tuple(np.vstack([polygon, polygon[:1]]) for polygon in polygons)


def _find_fences(formula: Formula, workspace: Workspace) -> Iterator[Area]:
    """Yield the violating area of each maximal subformula of `formula` that depends on a position only."""
    from pushgrasp.safety.semantics import Sample, compute_robustness
    from pushgrasp.safety.signals import create_point_intervals

    signals = next(
        (names for names in _FENCE_SUBJECTS if formula.signals and formula.signals <= set(names)), None
    )
    if signals is None or formula.temporal:
        for subformula in getattr(formula, "parts", ()):
            yield from _find_fences(subformula, workspace)
        return
    low, high = workspace.low - _FENCE_MARGIN, workspace.high + _FENCE_MARGIN
    grid = Workspace((low[0], high[0]), (low[1], high[1]), _FENCE_RESOLUTION)
    points = grid.to_world(np.indices(grid.shape).reshape(2, -1).T)
    is_violated = (
        compute_robustness(
            formula, [Sample(create_point_intervals(**dict(zip(signals, points.T, strict=True))))]
        )
        < 0
    )
    if rings := compute_outlines(is_violated.reshape(grid.shape), grid):
        yield Area(f"beyond the fence for {_FENCE_SUBJECTS[signals]}", RULE_COLOR, rings)


def _create_rectangle(low: ArrayLike, high: ArrayLike) -> np.ndarray:
    return np.add(low, high) / 2 + UNIT_SQUARE * np.subtract(high, low) / 2
