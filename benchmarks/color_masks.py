"""Measure the accuracy of a color SegNet on block scenes that neither training nor tuning used."""

from pathlib import Path

import numpy as np
import tyro

import pushgrasp
from pushgrasp.evaluation.masks import score_masks
from pushgrasp.sim.rendering import Look

DIM_LIGHTING = Look(table=(190, 160, 120), ambient=0.35, diffuse=0.4, tint=(1.05, 1, 0.93))


def main(segmenter: Path | None = None, scenes: int = 200) -> None:
    """The target is covered in half of the scenes. Set OMP_NUM_THREADS=1 to measure single-threaded time."""
    rng, sensor = np.random.default_rng(2027), pushgrasp.SensorModel()
    generators = (pushgrasp.packed, pushgrasp.covered)
    test_scenes = [generate_scene(rng) for _ in range(scenes // 2) for generate_scene in generators]
    settings = {
        "exact": {},
        "noisy": {"sensor": sensor},
        "noisy and dim": {"sensor": sensor, "look": DIM_LIGHTING},
    }
    for name, setting in settings.items():
        print(f"{name}: {score_masks(pushgrasp.load_segmenter(segmenter), test_scenes, **setting)}")


if __name__ == "__main__":
    tyro.cli(main)
