"""Orders: several targets in one scene, each picked and put down at its own position."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pushgrasp.agents.heuristics import compute_order_penalty
from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.agents.policy import Policy
from pushgrasp.cells.layout import find_reach_error
from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.envs.order import ItemResult, OrderTask
from pushgrasp.evaluation.rollout import StepRecord
from pushgrasp.evaluation.runner import Runner
from pushgrasp.evaluation.session import MASK_SOURCES, Session
from pushgrasp.evaluation.settings import REAL_BACKEND, Setup
from pushgrasp.evaluation.target_finders import Target
from pushgrasp.hardware.terminal import print_message
from pushgrasp.scenes.floor import can_be_floor
from pushgrasp.scenes.suites import Limits

MAX_ORDER_ACTIONS = 200
"""The limit on the item count times the action limit, as every step is kept in memory."""
MIN_DISCARD_DISTANCE = 0.1
"""The distance that an item's position keeps from the discard position, in meters."""


class OrderItem(NamedTuple):
    """One object of an order, and where it goes."""

    target: Target | None
    """None asks the operator."""
    position: tuple[float, float]
    """The world (x, y) at which the object's center is put down, in meters."""


@dataclass(eq=False)
class OrderResult:
    """What became of each item, and the steps of the whole order."""

    items: list[ItemResult]
    step_records: list[StepRecord] = field(default_factory=list)
    object_positions: list[tuple[str, list[float] | None]] = field(default_factory=list)
    """In a simulator, each object's name and final center of mass, or None if it was deleted."""

    @classmethod
    def from_items(cls, items: Sequence[OrderItem]) -> OrderResult:
        """Return the result before any action."""
        return cls(
            [
                ItemResult(target if isinstance(target, str) else f"item {number}", (float(x), float(y)))
                for number, (target, (x, y)) in enumerate(items, 1)
            ]
        )

    @property
    def is_filled(self) -> bool:
        """Whether every item was placed."""
        return all(item.outcome == "placed" for item in self.items)

    def to_json(self) -> dict[str, Any]:
        """Return the entries `items` and `object_positions` of episode.json."""
        positions = [{"name": name, "position": position} for name, position in self.object_positions]
        return {"items": list(map(asdict, self.items)), "object_positions": positions}

    def format_items(self) -> str:
        """Return one line for each item."""
        return "\n".join(
            f"{number}. {item.name}, for {item.position}: {item.outcome}"
            + (f" ({item.reason})" if item.reason else "")
            for number, item in enumerate(self.items, 1)
        )


def fill_order(
    items: Sequence[tuple[Target, tuple[float, float]]],
    *,
    masks: str = "text",
    max_actions: int = 10,
    confirm: bool | None = None,
    **options: Any,
) -> OrderResult:
    """Pick each of `items` in turn, and put it down at its position, in a simulator or on a real robot.

    An item that fails does not end the order. An exception has each item's outcome as its note.

    Args:
        items: Pairs of a target and a world (x, y) in meters. A target is a string, a click or a box in the
            first camera's image, or a function from one `Frame` per camera to one mask per frame.
        masks: What a string is: a description ("text"), a class of the segmenter ("segnet"), or the name of
            a simulated object, which is then masked exactly ("truth").
        max_actions: The action limit of each item.
        confirm: Whether to ask on the terminal before each move. The default is to ask on a real robot.
        **options: Fields of `Setup`, such as `cell`, `backend`, `suite`, `objects` and `seed`.
    """
    if masks not in MASK_SOURCES:
        raise create_choice_error("masks", masks, MASK_SOURCES)
    runner = Runner(Setup(**options))
    order = validate_order(items, runner, max_actions)
    result, policy = OrderResult.from_items(order), runner.policy
    confirm = runner.setup.backend == REAL_BACKEND if confirm is None else confirm
    with contextlib.closing(Session.open(runner, masks, confirm)) as session:
        try:
            run_order(session, policy, order, Limits(max_actions), result, runner.setup.seed)
        except BaseException as error:
            error.add_note(result.format_items())
            raise
    return result


def run_order(
    session: Session,
    policy: Policy,
    items: Sequence[OrderItem],
    limits: Limits,
    result: OrderResult,
    seed: int = 0,
) -> None:
    """Run one turn of at most `limits` for each item. `result` is updated in place, to survive a fault."""
    task = session.task = OrderTask(session.rig, result.items)
    if isinstance(policy, MappingPolicy):
        policy = policy.clone()
        policy.compute_task_penalty = lambda grid, actions: compute_order_penalty(
            grid, actions, task.get_item_centers()
        )
    frames = session.begin_episode()
    result.step_records = session.step_records
    finders = [session.resolve_target(frames, item.target) for item in items]
    # The tracker of a click or a box finds an object only near its last position.
    stageable_indices = [
        index for index, (target, _) in enumerate(items) if isinstance(target, str) or callable(target)
    ]
    task.begin_order(frames, finders, stageable_indices)
    for index, item in enumerate(result.items):
        if (observation := task.begin_turn(index, limits)) is None:
            continue
        print_message(f"Item {index + 1} of {len(items)}: {item.name}")
        policy.reset(seed)
        first_index = len(session.step_records)
        try:
            rollout = session.play_target(policy, observation)
        finally:
            item.action_indices = list(range(first_index, len(session.step_records)))
        task.end_turn(rollout.refusal or rollout.outcome)
        if session.is_declined:
            break
    if (truth := session.ground_truth) is not None:
        result.object_positions = [
            (body.display_name, position.tolist() if np.isfinite(position).all() else None)
            for body, position in zip(truth.scene.bodies, truth.measure_positions(), strict=True)
        ]


def validate_order(items: Sequence[Any], runner: Runner, max_actions: int) -> list[OrderItem]:
    """Return `items` as `OrderItem`s. Raise `InputError` if the cell of `runner` cannot fill the order."""
    try:
        order = [OrderItem(target, (float(x), float(y))) for target, (x, y) in items]
    except (TypeError, ValueError) as error:
        raise InputError(f"each item must be a pair (target, (x, y)), got {items!r:.80}") from error
    if not 0 < len(order) * Limits(max_actions).total <= MAX_ORDER_ACTIONS:
        raise InputError(
            f"the item count times max_actions must be in [1, {MAX_ORDER_ACTIONS}], "
            f"got {len(order)} × {max_actions}"
        )
    if runner.spec is not None:
        raise InputError("an order takes no --spec, as the shield does not forecast the carry to a position")
    for number, item in enumerate(order, 1):
        if reason := _find_position_error(runner.cell, item.position):
            raise InputError(f"the position of item {number}, {item.position}: {reason}")
    return order


def _find_position_error(cell: Cell, xy: tuple[float, float]) -> str | None:
    if not np.isfinite(xy).all():
        return "must be finite meters"
    if cell.discard and math.dist(xy, cell.discard) < MIN_DISCARD_DISTANCE:
        return f"is within {MIN_DISCARD_DISTANCE} m of the discard position, {cell.discard}"
    for number, fixture in enumerate(cell.fixtures, 1):
        is_level = fixture.max[2] > 0 and fixture.min[2] < TRAVEL_HEIGHT + cell.gripper.length
        if (
            is_level
            and not can_be_floor(fixture)
            and fixture.footprint_contains(xy, cell.gripper.opening / 2)
        ):
            return f"leaves the gripper no clearance from fixture[{number}]"
    return find_reach_error(cell, [(*xy, 0.0), (*xy, TRAVEL_HEIGHT)])
