"""Measures how often an object's name selects it in rendered bins, and the latency of a query."""

import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

import pushgrasp
from pushgrasp.envs.sensing import convert_name_to_text
from pushgrasp.perception.object_selector import compute_overlap
from pushgrasp.perception.text_matching import TextQuery
from pushgrasp.perception.text_tracking import TextTracker


def main(
    objects: Path, /, rounds: int = 10, seed: int = 0, min_area: int = 200, exclude: tuple[str, ...] = ()
) -> None:
    """Ask for every object by its name in each of `rounds` heaps, in each camera and in all together.

    A mask is right if more than half of it lies on the object.

    Args:
        objects: A directory of URDF, MJCF or mesh files.
        rounds: The number of heaps.
        seed: The episode seed of the first heap.
        min_area: The number of pixels from which an object counts as visible.
        exclude: The names that are not asked for, such as those that two objects share.
    """
    names = [body.name for body in pushgrasp.load_objects(objects) if body.name not in exclude]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    durations = defaultdict(list)
    TextQuery("an object")  # This loads the model.
    with pushgrasp.Runner(pushgrasp.Setup(objects=objects, cell="bin", masks="truth")) as runner:
        for episode_seed in range(seed, seed + rounds):
            scene, rng = runner.cases[0].draw(episode_seed)
            runner.task.reset(scene, runner.cases[0].limits, rng)
            indices = {body.name: index for index, body in enumerate(runner.task.robot.scene.bodies)}
            frames = runner.task.observation_builder.frames
            for name_index, name in enumerate(names):
                query_text = convert_name_to_text(name)
                for frame in frames:
                    wall, cpu = time.perf_counter(), time.process_time()
                    query = TextQuery(query_text)
                    candidates = query.score_objects(frame)
                    matches = query.select_matches(candidates)
                    # A text's embedding is cached after its first use.
                    if name_index == 0 or (episode_seed == seed and frame is frames[0]):
                        durations["further" if name_index else "first"].append(
                            (time.perf_counter() - wall, time.process_time() - cpu)
                        )
                    expected = frame.objects == indices.get(name, -2)
                    mask = matches[0].mask if matches else np.zeros_like(expected)
                    count_outcome(counts["one camera"], mask, expected, name in indices, min_area)
                    if candidates and np.count_nonzero(expected) >= min_area:
                        best_mask = max(candidates, key=lambda candidate: candidate.score).mask
                        counts["one camera"]["ranked first"] += compute_overlap(expected, best_mask) > 0.5
                masks = TextTracker(query_text).update([replace(frame, objects=None) for frame in frames])
                expected = np.array([frame.objects == indices.get(name, -2) for frame in frames])
                count_outcome(counts["all cameras"], np.array(masks), expected, name in indices, min_area)
            print(f"After {episode_seed - seed + 1} of {rounds} heaps:")
            print_results(counts, durations)


def print_results(counts: dict[str, Counter[str]], durations: dict[str, list[tuple[float, float]]]) -> None:
    for title, counter in counts.items():
        print(
            f"{title}: right for {counter['right']} of {counter['visible']} visible objects, absent for "
            f"{counter['reported absent']} of {counter['absent']} absent ones; {dict(counter)}"
        )
    for kind, pairs in durations.items():
        wall, cpu = (statistics.median(column) for column in zip(*pairs, strict=True))
        print(f"{kind} query on a frame: median {wall:.2f} s ({cpu:.2f} s of CPU)", flush=True)


def count_outcome(
    counter: Counter[str], mask: np.ndarray, expected: np.ndarray, is_present: bool, min_area: int
) -> None:
    if not is_present:
        counter.update(["absent", "false match" if mask.any() else "reported absent"])
    elif np.count_nonzero(expected) >= min_area:
        is_right = compute_overlap(expected, mask) > 0.5
        counter.update(["visible", "right" if is_right else "wrong" if mask.any() else "missed"])


if __name__ == "__main__":
    tyro.cli(main)
