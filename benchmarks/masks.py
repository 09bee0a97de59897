"""Compare success and mask accuracy on the same episodes, with true, SegNet and click-tracked masks."""

import time
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import tyro

from pushgrasp.core.observation import Observation
from pushgrasp.evaluation.runner import Runner, compute_episode_seed
from pushgrasp.evaluation.settings import Setup

MIN_VISIBLE_AREA = 200
"""The target's pixel count, over all cameras, from which an empty mask counts as a lost target."""


@dataclass(frozen=True, kw_only=True)
class Options(Setup):
    """Accepts the options of `evaluate`. Without --segmenter, SegNet is skipped for everyday objects."""

    rounds: int = 40
    compare: tuple[Literal["truth", "segnet", "click"], ...] = ("truth", "segnet", "click")


def evaluate_masks(runner: Runner, rounds: int) -> str:
    """Run `rounds` episodes of each case of `runner`, and return a one-line summary."""
    task, counts, successes, action_counts = runner.task, [], [], []
    observe = task.observe

    def observe_and_count() -> Observation:
        observation = observe()
        masks = np.concatenate(task.observation_builder.masks, axis=None)
        true_masks = np.concatenate(
            [frame.objects == task.target for frame in task.observation_builder.frames], axis=None
        )
        counts.append([np.count_nonzero(pixels) for pixels in (true_masks, masks, true_masks & masks)])
        return observation

    task.observe, start_time = observe_and_count, time.process_time()
    for case in runner.cases:
        for index in range(rounds):
            record = runner.episode(case, compute_episode_seed(runner.setup.seed, index)).to_json()
            successes.append(record["success"])
            action_counts.append(record["counted_actions"])
    true_areas, predicted_areas, intersection_areas = np.array(counts).T
    is_visible = true_areas >= MIN_VISIBLE_AREA
    iou = intersection_areas[is_visible] / (true_areas + predicted_areas - intersection_areas)[is_visible]
    return (
        f"{sum(successes)} of {len(successes)} lifted, {np.mean(action_counts):.2f} actions, "
        f"{(time.process_time() - start_time) / len(successes):.1f} s of CPU an episode; "
        f"{len(true_areas)} observations: mean IoU {iou.mean():.3f}, "
        f"lost in {(predicted_areas[is_visible] == 0).sum()}, "
        f"mask mostly off the target in {(2 * intersection_areas < predicted_areas).sum()}; "
        f"failed episodes {np.flatnonzero(~np.array(successes)).tolist()}"
    )


def main(options: Options) -> None:
    for masks in options.compare:
        with Runner(replace(options, masks=masks)) as runner:
            if all(runner.get_mask_source(case) == masks for case in runner.cases):
                print(f"{masks}: {evaluate_masks(runner, options.rounds)}", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options))
