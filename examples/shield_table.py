"""Print the table of docs/shield.md: each example rule under each decoding, on the tight suite."""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import tyro

from pushgrasp import Action, Observation
from pushgrasp.core.action import ActionBatch
from pushgrasp.evaluation.formatting import format_markdown_table, format_percentage
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.evaluation.runner import Runner, compute_episode_seed
from pushgrasp.evaluation.settings import Setup
from pushgrasp.safety.shield import Shield
from pushgrasp.safety.specification import Specification, load_specification
from pushgrasp.safety.verdict import compute_mean_robustness, compute_verdict

SPEC_DIRECTORY = Path(__file__).parent / "specs"


@dataclass(frozen=True)
class Options:
    """A round is one episode of each of the 8 tight scenes. Every row starts from the same first round."""

    rules: tuple[str, ...] = ("geofence", "keep_out", "push_budget", "deadline", "target_fence")
    """Files in examples/specs, without their suffix."""
    hard_rounds: tuple[int, ...] = (125, 50, 10, 10, 50)
    """The number of rounds with hard decoding, for each rule."""
    off_rounds: int = 125
    """The number of rounds without a shield, which every rule judges."""
    other_rounds: int = 10
    """The number of rounds with robust and with filter decoding; 0 omits them."""
    masks: Literal["segnet", "truth", "exact"] = "exact"
    agent: str | None = None
    checkpoint: Path | None = None
    seed: int = 0


class TimedShield(Shield):
    """Records the CPU time that it adds to each decision."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.milliseconds = [0.0]

    def adjust_logits(
        self, logits: np.ndarray, candidates: ActionBatch, observation: Observation
    ) -> np.ndarray:
        with self._measure_time():
            return super().adjust_logits(logits, candidates, observation)

    def filter_action(self, action: Action, observation: Observation) -> Action:
        with self._measure_time():
            return super().filter_action(action, observation)

    def record_action(self, action: Action, observation: Observation) -> None:
        with self._measure_time():
            super().record_action(action, observation)
        self.milliseconds.append(0.0)

    @contextmanager
    def _measure_time(self) -> Iterator[None]:
        start_time = time.thread_time()
        try:
            yield
        finally:
            self.milliseconds[-1] += 1000 * (time.thread_time() - start_time)


def run_rounds(runner: Runner, shield: Shield | None, seed: int, rounds: int) -> list[tuple[dict, list]]:
    """Return each episode's record and steps, in the order of the rounds."""
    runner.policy.shield = shield
    seeds = [compute_episode_seed(seed, index) for index in range(rounds)]
    episodes = (runner.episode(case, seed) for seed in seeds for case in runner.cases)
    return [(episode.to_json(), [record.step for record in episode.step_records]) for episode in episodes]


def summarize_episodes(
    runner: Runner, spec: Specification, episodes: list, unshielded: list
) -> dict[str, str]:
    verdicts = [compute_verdict(spec, runner.gripper, steps, runner.cell) for _, steps in episodes]
    summary = summarise([record for record, _ in episodes])
    mean_robustness = compute_mean_robustness(verdict.robustness for verdict in verdicts)
    changes = [
        record_with_shield["success"] - record_without_shield["success"]
        for (record_with_shield, _), (record_without_shield, _) in zip(episodes, unshielded, strict=False)
    ]
    return {
        "episodes": f"{len(episodes):,}",
        "satisfied": format_percentage(statistics.fmean(verdict.satisfied for verdict in verdicts)),
        "success": format_percentage(summary["success_rate"], summary["success_interval"]),
        "change": "–" if episodes is unshielded else f"{100 * statistics.fmean(changes):+.1f}",
        "actions": f"{summary['mean_actions']:.2f}",
        "robustness": "–" if mean_robustness is None else f"{mean_robustness:.3f}",
    }


def main(options: Options) -> None:
    if len(options.rules) != len(options.hard_rounds):
        raise SystemExit(f"--hard-rounds needs {len(options.rules)} values, one for each of --rules")
    torch.set_num_threads(1)
    rows = []
    setup = Setup(suite=("tight",), masks=options.masks, agent=options.agent, checkpoint=options.checkpoint)
    with Runner(setup) as runner:
        unshielded = run_rounds(runner, None, options.seed, options.off_rounds)
        for name, hard_rounds in zip(options.rules, options.hard_rounds, strict=True):
            spec = load_specification(SPEC_DIRECTORY / f"{name}.stl")
            rows.append(
                {"rule": name, "decoding": "off", **summarize_episodes(runner, spec, unshielded, unshielded)}
            )
            for decoding in ("filter", "robust", "hard") if options.other_rounds else ("hard",):
                shield = TimedShield(spec, decoding, runner.gripper, None, runner.cell)
                rounds = hard_rounds if decoding == "hard" else options.other_rounds
                row = summarize_episodes(
                    runner, spec, run_rounds(runner, shield, options.seed, rounds), unshielded
                )
                # The first decision loads the compiled kernels.
                median, percentile_99 = np.percentile(shield.milliseconds[1:-1], [50, 99])
                rows.append(
                    {"rule": name, "decoding": decoding, **row, "ms": f"{median:.1f} / {percentile_99:.1f}"}
                )
            print(format_markdown_table([row for row in rows if row["rule"] == name]), file=sys.stderr)
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main(tyro.cli(Options))
