"""Fill orders of three objects from the `heap` suite with true masks, and measure where each comes to rest.

The items are the suite's target and two more objects that satisfy its rule. Each is carried under physics by
the controller that drives a real robot. An order is filled if every item's center of mass ends within 30 mm
of its position.
"""

import contextlib
import io
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from entry_point import run_script
from tqdm import tqdm

import pushgrasp
from pushgrasp.core.errors import InputError, PushGraspError
from pushgrasp.envs.settling import find_eligible_targets
from pushgrasp.evaluation.formatting import format_markdown_table, format_percentage
from pushgrasp.evaluation.metrics import compute_wilson_interval
from pushgrasp.evaluation.orders import OrderItem, OrderResult, run_order
from pushgrasp.evaluation.session import Session
from pushgrasp.scenes.suites import SeedStream
from pushgrasp.storage.results import check_output_conflicts, write_result

POSITIONS = ((0.15, 0.45), (0.35, 0.45), (0.55, 0.45))
TOLERANCE = 0.03
"""The horizontal distance from its position within which an item counts as delivered, in meters."""


def run_episode(setup: pushgrasp.Setup, policy: pushgrasp.Policy) -> dict[str, Any]:
    """Fill one order in the round of `setup.seed`, and return its record."""
    runner = pushgrasp.Runner(setup)
    with contextlib.closing(Session.open(runner, "truth", confirm=False)) as session:
        truth, rng = session.ground_truth, SeedStream.TEST.create_rng(setup.seed, *b"orders")
        others = np.setdiff1d(find_eligible_targets(truth.scene, runner.cell, "touching"), truth.scene.target)
        indices = [truth.scene.target, *rng.choice(others, len(POSITIONS) - 1, replace=False)]
        items = list(map(OrderItem, map(truth.create_finder, indices), POSITIONS, strict=True))
        result = OrderResult.from_items(items)
        with contextlib.redirect_stderr(io.StringIO()):
            try:
                run_order(session, policy, items, runner.cases[0].limits, result, setup.seed)
            except PushGraspError as error:
                return {"seed": setup.seed, "success": False, "error": str(error), **result.to_json()}
    records = result.to_json()["items"]
    for record, index in zip(records, indices, strict=True):
        record["name"], position = result.object_positions[index]
        record["distance"] = position and math.dist(position[:2], record["position"])
        record["success"] = position is not None and record["distance"] <= TOLERANCE
    actions = [step_record.to_json() for step_record in result.step_records]
    is_success = all(record["success"] for record in records)
    return {"seed": setup.seed, "success": is_success, "items": records, "actions": actions}


def summarize_episodes(episodes: list[dict[str, Any]]) -> dict[str, str]:
    """Return the row of the printed table."""
    items = [item for episode in episodes for item in episode["items"]]
    distances = [item["distance"] for item in items if item["outcome"] == "placed" and item.get("distance")]
    failures = Counter(item["outcome"] for item in items if not item.get("success"))

    def format_rate(records: list[dict[str, Any]]) -> str:
        count = sum(bool(record.get("success")) for record in records)
        return format_percentage(count / len(records), compute_wilson_interval(count, len(records)))

    return {
        "orders": str(len(episodes)),
        "filled": format_rate(episodes),
        "items in position": format_rate(items),
        "median error": f"{1000 * np.median(distances):.0f} mm" if distances else "",
        "actions an order": f"{sum(len(item['action_indices']) for item in items) / len(episodes):.1f}",
        "outcomes of the other items": ", ".join(f"{name} {count}" for name, count in failures.most_common()),
    }


def main(
    out: Path,
    objects: Path | None = None,
    rounds: int = 60,
    first_seed: int = 0,
    cell: str = "table",
    checkpoint: Path | None = None,
) -> None:
    """Write OUT/results.json, which after an interrupt has the finished orders.

    Args:
        out: The output directory.
        objects: A directory of object files that replace the generated objects.
        rounds: The number of orders.
        first_seed: The seed of the first order. The others follow consecutively.
        cell: A built-in cell or a TOML file.
        checkpoint: A run directory or weights file that replaces the shipped weights.
    """
    if rounds < 1 or first_seed < 0:
        raise InputError(
            f"--rounds must be positive and --first-seed not negative, got {rounds}, {first_seed}"
        )
    check_output_conflicts(out, "results.json")
    policy = pushgrasp.load_policy(checkpoint, cell=cell)
    episodes = []
    try:
        for seed in tqdm(range(first_seed, first_seed + rounds), disable=None):
            setup = pushgrasp.Setup(suite=("heap",), objects=objects, cell=cell, seed=seed)
            episodes.append(run_episode(setup, policy))
    finally:
        if episodes:
            summary = summarize_episodes(episodes)
            write_result(
                out, {"results.json": json.dumps({"summary": summary, "episodes": episodes}, indent=1)}
            )
            print(format_markdown_table([summary]))


if __name__ == "__main__":
    run_script(main)
