"""Timings of the commands, each from the start of a new process to its exit."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from pushgrasp.core.errors import PushGraspError
from pushgrasp.diagnostics.speed.library import LARGE_IMAGE_SHAPE, create_overhead_camera
from pushgrasp.diagnostics.speed.timing import Timing, measure_ms
from pushgrasp.sim.rendering import TriangleScene, render_frame

TIMEOUT = 900
"""The time limit of one command, in seconds."""


def time_commands(surfaces: TriangleScene, directory: Path, backend: str) -> Iterator[Timing]:
    """Time each command at two input sizes, running it in `directory`. `predict` observes `surfaces`."""
    runs = [("--help", "–", ""), ("demo", "1 episode", f"--backend {backend}")]
    for factor in (1, 10):
        runs += [
            ("evaluate", f"{8 * factor} episodes", f"--rounds {factor} --backend {backend}"),
            (
                "evaluate --cell bin",
                f"{2 * factor} heaps",
                f"--suite heap --rounds {2 * factor} --backend {backend}",
            ),
            ("inspect", f"{factor} episodes", f"--case tight-1 --rounds {factor} --backend {backend}"),
            ("collect", f"{10 * factor} episodes", f"--episodes {10 * factor} --backend {backend}"),
            ("train", f"{60 * factor} actions", f"--steps {60 * factor} --backend {backend}"),
            ("train --agent search", f"{60 * factor} states", f"--steps {60 * factor} --backend {backend}"),
        ]
    for shape in ((480, 640), LARGE_IMAGE_SHAPE):
        frame, stem = render_frame(surfaces, create_overhead_camera(shape)), f"frame-{shape[0]}"
        cv2.imwrite(str(directory / f"{stem}.png"), frame.color[..., ::-1])
        np.save(directory / f"{stem}.npy", frame.depth)
        np.save(directory / f"{stem}-mask.npy", frame.objects == 0)
        np.savetxt(directory / f"{stem}.txt", frame.camera.intrinsics)
        options = f"--color {stem}.png --depth {stem}.npy --intrinsics {stem}.txt --mask {stem}-mask.npy"
        runs.append(("predict", f"{shape[1]}×{shape[0]}", options))
    runs.sort(key=lambda run: run[0])
    evaluations = [
        (size, str(index)) for index, (command, size, _) in enumerate(runs) if command == "evaluate"
    ]
    for index, (command, size, options) in enumerate(runs):
        yield Timing(
            command,
            "command",
            size,
            measure_ms(partial(_run_command, f"{command} --out {index} {options}", directory)),
        )
    for size, name in evaluations:
        shutil.copytree(directory / name, directory / f"{name}-again")
        arguments = f"compare {name} {name}-again --out {name}-compared"
        yield Timing("compare", "command", size, measure_ms(partial(_run_command, arguments, directory)))


def _run_command(arguments: str, directory: Path) -> None:
    command = [sys.executable, "-m", "pushgrasp", *arguments.split()]
    try:
        subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True, timeout=TIMEOUT)
    except subprocess.SubprocessError as error:
        raise PushGraspError(
            f"`pushgrasp {arguments}` failed: {getattr(error, 'stderr', None) or error}"
        ) from error
