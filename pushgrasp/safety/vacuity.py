"""Reject rules with a vacuous part, which no action can violate: a mistake of unit, frame or logic.

Each rejection rests on a proof by interval arithmetic, so a rule that can be violated is never rejected.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.workspace import Workspace
from pushgrasp.safety.clearance import Region
from pushgrasp.safety.formula import Comparison, Formula, Junction, Rule, Window
from pushgrasp.safety.semantics import Interval, Sample
from pushgrasp.safety.signals import COUNT_SIGNALS, FLAG_SIGNALS, TARGET_SIGNALS, create_point_intervals

REACH_MARGIN = 0.3
"""The distance in meters beyond the workspace and discard position that the gripper or target may reach."""
ARM_LENGTH = 0.85
"""The distance in meters beyond an observation's workspace that an unknown cell may cover."""
MAX_COORDINATE = 5.0
"""Meters from the origin. A larger length is assumed to be in another unit."""
_MIN_HEIGHT = -0.005
_MAX_BOX_COUNT, _MAX_BISECTIONS = 1024, 40
_FLAG_COMBINATIONS = np.array(
    [
        [flag in active.split() for flag in FLAG_SIGNALS]
        for active in ("push", "grasp", "grasp lifted", "grasp remove", "wait")
    ],
    float,
)


@dataclass(frozen=True)
class ReachBounds:
    """The (low, high) coordinates that an episode can reach along each axis, and its longest distance."""

    x: tuple[float, float] = (-MAX_COORDINATE, MAX_COORDINATE)
    y: tuple[float, float] = (-MAX_COORDINATE, MAX_COORDINATE)
    z: tuple[float, float] = (_MIN_HEIGHT, MAX_COORDINATE)
    max_distance: float = MAX_COORDINATE

    @classmethod
    def from_cell(cls, cell: Cell) -> ReachBounds:
        return cls._from_points(cell.workspace, [cell.discard] if cell.discard else [], REACH_MARGIN)

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> ReachBounds:
        return cls._from_points(workspace, [], ARM_LENGTH)

    @classmethod
    def _from_points(
        cls, workspace: Workspace, points: list[tuple[float, float]], margin: float
    ) -> ReachBounds:
        corners = np.array([workspace.low, workspace.high, *points])
        x, y = zip(corners.min(axis=0) - margin, corners.max(axis=0) + margin, strict=True)
        diagonal = float(np.linalg.norm(np.ptp(corners, axis=0)))
        return cls(x, y, (_MIN_HEIGHT, TRAVEL_HEIGHT + REACH_MARGIN), diagonal + REACH_MARGIN)

    def get_interval(self, signal: str) -> tuple[float, float]:
        """Return the range of `signal`, which must not be a flag."""
        if signal in COUNT_SIGNALS:
            return float(signal == "actions"), 1e9
        if signal.startswith("clearance"):
            return -REACH_MARGIN, self.max_distance + 2 * ARM_LENGTH
        if signal == "target_moved":
            return 0.0, self.max_distance
        return getattr(self, signal.removeprefix("target_"))

    def __str__(self) -> str:
        ranges = ", ".join("{} in [{:.2f}, {:.2f}]".format(axis, *getattr(self, axis)) for axis in "xy")
        return f"lengths are in meters, z is the height above the table, and the robot stays within {ranges}"


def check_reach(source: str, rules: Iterable[Rule], regions: Iterable[Region], bounds: ReachBounds) -> None:
    """Raise `InputError` for a region outside `bounds`, or a condition that holds everywhere within them."""
    for region in regions:
        for axis in "xyz":
            (low, high), (minimum, maximum) = getattr(region, axis), getattr(bounds, axis)
            if low > maximum or high < minimum:
                raise InputError(
                    f"{source}: the region {region.name!r} is out of reach, "
                    f"at {axis} in [{low:g}, {high:g}]; {bounds}"
                )
    for rule in rules:
        for part in _iterate_subformulas(rule.formula):
            if isinstance(part, Window) or not _prove_tautology(part, bounds):
                continue
            if isinstance(part, Junction):
                raise InputError(
                    f"{source}: {rule} is vacuous where it combines {_format_comparisons(part)}: the result "
                    "is the same for every action. Check `and` against `or`, and each comparison's direction"
                )
            hint = f"; it is out of reach: {bounds}" if _reads_lengths(part) else ""
            raise InputError(
                f"{source}: {rule} is vacuous at `{part.text}`, which no action can change{hint}"
            )


def check_units(source: str, rules: Iterable[Rule]) -> None:
    """Raise `InputError` for a limit on a length that no robot can satisfy, such as `z >= 20`."""
    bounds = ReachBounds()
    for rule in rules:
        for part in _iterate_subformulas(rule.formula):
            if (
                isinstance(part, Comparison)
                and _reads_lengths(part)
                and _prove_tautology(part.negate(), bounds)
            ):
                raise InputError(f"{source}: in {rule}, `{part.text}` is out of reach; {bounds}")


def check_episode_limits(source: str, rules: Iterable[Rule], task: str, max_actions: int | None) -> None:
    """Raise `InputError` for a part that cannot apply to `task`, or within `max_actions` actions."""
    for rule in rules:
        if task == "clear" and (names := rule.formula.signals.intersection([*TARGET_SIGNALS, "lifted"])):
            raise InputError(f"{source}: {rule} reads {min(names)}, but the task 'clear' has no target")
        for part in _iterate_subformulas(rule.formula):
            if not isinstance(part, Window):
                continue
            if len(part.parts) == 2 and part.last == 0:
                raise InputError(f"{source}: in {rule}, the left operand of `until[0,0]` is vacuous")
            # `next` starts at step 1, and a rule that uses it stays valid for episodes of one action.
            if max_actions is not None and part.first >= max(max_actions, 2):
                raise InputError(
                    f"{source}: {rule} has a window that starts at step {part.first}, but steps count "
                    f"actions from 0, and an episode has at most {max_actions}"
                )


def _iterate_subformulas(formula: Formula) -> Iterator[Formula]:
    """Yield every window and every condition on a single step, innermost first."""
    if isinstance(formula, Comparison):
        yield formula
        return
    for part in formula.parts:
        yield from _iterate_subformulas(part)
    if isinstance(formula, Window):
        yield formula
    elif len(non_temporal := tuple(part for part in formula.parts if not part.temporal)) > 1:
        yield Junction(non_temporal, formula.is_universal)


def _format_comparisons(junction: Junction) -> str:
    texts = [f"`{part.text}`" for part in _iterate_subformulas(junction) if isinstance(part, Comparison)]
    return ", ".join(texts[:4]) + ", ..." * (len(texts) > 4)


def _reads_lengths(formula: Formula) -> bool:
    return bool(formula.signals.difference(FLAG_SIGNALS, COUNT_SIGNALS))


def _prove_tautology(formula: Comparison | Junction, bounds: ReachBounds) -> bool:
    """Return whether a limited number of bisections proves that `formula` holds everywhere in `bounds`."""
    variables = sorted(formula.signals.difference(FLAG_SIGNALS))
    names = [*variables, *FLAG_SIGNALS]
    intervals = np.array([bounds.get_interval(name) for name in variables]).reshape(-1, 2)
    low, high = (np.array([[*ends, *flags] for flags in _FLAG_COMBINATIONS]) for ends in intervals.T)
    for bisection in range(_MAX_BISECTIONS):
        center = (low + high) / 2
        if not _is_satisfied(
            formula, create_point_intervals(**dict(zip(names, center.T, strict=True))), len(low)
        ).all():
            return False
        boxes = {name: (low[:, i], high[:, i]) for i, name in enumerate(names)}
        unproven = ~_is_satisfied(formula, boxes, len(low))
        if not unproven.any():
            return True
        if unproven.sum() > _MAX_BOX_COUNT:
            break
        low, center, high = low[unproven], center[unproven], high[unproven]
        is_split_axis = np.arange(len(names)) == bisection % len(variables)
        low, high = (
            np.vstack([low, np.where(is_split_axis, center, low)]),
            np.vstack([np.where(is_split_axis, center, high), high]),
        )
    return False


def _is_satisfied(formula: Comparison | Junction, signals: Mapping[str, Interval], count: int) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.broadcast_to(Sample(signals).compute_min_robustness(formula, default=0.0) >= 0, count)
