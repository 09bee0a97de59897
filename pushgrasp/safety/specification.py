"""A user's rules, loaded from a file or from text."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.safety.clearance import Region
from pushgrasp.safety.formula import Rule
from pushgrasp.safety.parser import MAX_CHARACTERS, parse_rules
from pushgrasp.safety.vacuity import ReachBounds, check_episode_limits, check_reach, check_units

_FORMULA_PATTERN = re.compile(r"[<>=]|\b(always|eventually|until|G|F)\s*[(\[]")


@dataclass(frozen=True)
class Specification:
    """Rules that must all hold, and the regions that they name."""

    text: str
    rules: tuple[Rule, ...] = field(compare=False, repr=False)
    regions: tuple[Region, ...] = field(compare=False, repr=False)
    source: str = field(default="the specification", compare=False)
    """The name used in error messages."""

    @classmethod
    def from_text(cls, text: str, source: str = "the specification") -> Specification:
        """Parse `text`, and raise `InputError` if a part of a rule is vacuous in every cell."""
        spec = cls(text, *parse_rules(text, source), source)
        spec.check_reach(ReachBounds())
        check_units(source, spec.rules)
        check_episode_limits(source, spec.rules, "target", None)
        return spec

    def check_reach(self, bounds: ReachBounds) -> None:
        """Raise `InputError` if a region or a limit lies outside `bounds`."""
        check_reach(self.source, self.rules, self.regions, bounds)

    @cached_property
    def signals(self) -> frozenset[str]:
        """The names of the signals that the rules read."""
        return frozenset().union(*(rule.formula.signals for rule in self.rules))


def load_specification(
    spec: str | Path | Specification,
    cell: Cell | None = None,
    task: str = "target",
    actions: int | None = None,
) -> Specification:
    """Load `spec` from a UTF-8 file, or parse it if it is a formula, such as "always(y <= 0.10)".

    Raises `InputError` if a part of a rule is vacuous in `cell`, in `task` ("target" or "clear"), or in an
    episode of at most `actions` actions.
    """
    spec = spec if isinstance(spec, Specification) else _read_specification(spec)
    if cell is not None:
        spec.check_reach(ReachBounds.from_cell(cell))
        _check_region_heights(spec, cell)
    check_episode_limits(spec.source, spec.rules, task, actions)
    return spec


def _check_region_heights(spec: Specification, cell: Cell) -> None:
    """Raise `InputError` for a region that a tilted gripper could enter while it travels between actions."""
    tilts = np.radians(np.linspace(0, cell.max_tilt, 46))
    max_depth = max(
        np.max(np.hypot(abs(box.x) + box.half_x, box.half_y) * np.sin(tilts) - box.bottom * np.cos(tilts))
        for box in cell.gripper.compute_boxes(cell.gripper.opening)
    )
    for region in spec.regions:
        if region.z[1] > TRAVEL_HEIGHT - max_depth:
            raise InputError(
                f"{spec.source}: the region {region.name!r} ends at z = {region.z[1]:g} m, but tilted "
                f"fingers travel as low as {TRAVEL_HEIGHT - max_depth:.3f} m (max_tilt = {cell.max_tilt:g})"
            )


def _read_specification(spec: str | Path) -> Specification:
    if not os.path.isfile(spec):  # noqa: PTH113 (Path.is_file raises on text too long to be a name)
        if isinstance(spec, str) and _FORMULA_PATTERN.search(spec):
            return Specification.from_text(spec)
        raise InputError(f"there is no specification file at {spec}")
    try:
        with Path(spec).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{spec} is not UTF-8 text; save it in that encoding") from None
    except OSError as error:
        raise InputError(f"cannot read {spec}: {error.strerror}") from None
    return Specification.from_text(text, str(spec))
