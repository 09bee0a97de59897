"""Measure the agreement of training's quick grasp test with the success rule, and between the engines."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import tyro

from pushgrasp import load_cell
from pushgrasp.core.action import GRASP
from pushgrasp.diagnostics.speed.simulation import create_scene_generators, sample_scripted_action
from pushgrasp.envs.settling import apply_poses
from pushgrasp.evaluation.formatting import format_markdown_table
from pushgrasp.scenes.arrangements import lone
from pushgrasp.scenes.everyday import generate_objects
from pushgrasp.scenes.suites import SeedStream, sample_fitting_scene
from pushgrasp.sim.rendering import render_overhead
from pushgrasp.sim.robot import Robot
from pushgrasp.sim.simulator import open_simulator

TRIAL_COUNT = 4
"""The number of trials of each scripted grasp: first unchanged, then randomly translated and rotated."""


def main(scenes: int = 40, backends: tuple[str, ...] = ("mujoco", "pybullet")) -> None:
    """Print the counts for each kind of scene.

    Args:
        scenes: The number of scenes of each kind.
        backends: The engines. The first settles each scene, and the others are compared with it.
    """
    cell, objects = load_cell("table"), generate_objects(SeedStream.VALIDATION.create_rng(0), 100)
    robots, rows = [Robot(open_simulator(name, cell)) for name in backends], []
    for kind, generate_scene in (
        create_scene_generators(cell, objects) | {"lone": partial(lone, objects=objects, cell=cell)}
    ).items():
        counts: Counter[str] = Counter()
        for seed in range(scenes):
            rng = SeedStream.VALIDATION.create_rng(seed)
            robots[0].load(sample_fitting_scene(generate_scene, rng))
            scene, observation = (
                apply_poses(robots[0].scene, robots[0].poses),
                render_overhead(robots[0].surfaces, cell.workspace, None)[0],
            )
            if (grasp := sample_scripted_action(observation, GRASP, cell, rng)) is None:
                continue
            perturbations = (
                rng.normal(0, (0.005, 0.005, 0.2), (TRIAL_COUNT, 3)) * (np.arange(TRIAL_COUNT) > 0)[:, None]
            )
            grasps = [
                replace(grasp, position=np.add(grasp.position, (x, y, 0)), yaw=grasp.yaw + yaw_error)
                for x, y, yaw_error in perturbations
            ]
            counts["grasps"] += TRIAL_COUNT
            lifted = np.zeros((len(robots), TRIAL_COUNT, 2), dtype=bool)
            for engine, robot in enumerate(robots):
                for index, quick in np.ndindex(TRIAL_COUNT, 2):
                    robot.load(scene)
                    robot.quick = bool(quick)
                    lifted[engine, index, quick] = robot.execute(grasps[index]).clean_lift
                full_results, quick_results = lifted[engine].T
                counts[f"{backends[engine]}: lifted"] += full_results.sum()
                counts[f"{backends[engine]}: quick agrees"] += (full_results == quick_results).sum()
                if engine:
                    counts[f"{backends[engine]}: agrees with {backends[0]}"] += (
                        full_results == lifted[0, :, 0]
                    ).sum()
        rows.append({"scenes": kind} | {name: str(count) for name, count in counts.items()})
    print(format_markdown_table(rows))


if __name__ == "__main__":
    tyro.cli(main)
