"""Episodes on a rig, with an operator who selects the target and confirms each action."""

import math
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from pushgrasp.agents.policy import Decision, Policy
from pushgrasp.control.primitives import get_opening
from pushgrasp.core.action import Action
from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.gripper import Gripper
from pushgrasp.core.observation import Observation
from pushgrasp.envs.real import RealTask, TargetFinder
from pushgrasp.evaluation.rollout import DETAILED_STEP_COUNT, Rollout, StepRecord, play
from pushgrasp.evaluation.runner import Runner
from pushgrasp.evaluation.settings import REAL_BACKEND
from pushgrasp.evaluation.target_finders import (
    GroundTruth,
    Target,
    create_segmenter_finder,
    create_selection_finder,
    create_text_finder,
)
from pushgrasp.hardware.handeye.files import check_calibrated
from pushgrasp.hardware.rig import Rig, open_real_rig
from pushgrasp.hardware.simulated import SimulatedRig
from pushgrasp.hardware.terminal import print_message, prompt_for_confirmation, prompt_for_text
from pushgrasp.scenes.suites import Limits
from pushgrasp.storage.atomic import write_atomically
from pushgrasp.viz.overlay import draw_overlay

if TYPE_CHECKING:
    from pushgrasp.safety.specification import Specification

MASK_SOURCES = ("text", "segnet", "truth")
"""What a string target is: a description, a class of the segmenter, or the name of a simulated object."""
CLICK_TIMEOUT = 120.0


class Session:
    """Owns `rig`. With `confirm`, each move needs the operator's consent; with `confirm_success`, each lift.

    `masks` is one of `MASK_SOURCES`, and any other value means "segnet".
    `step_records` holds the current episode's steps in full, including one that a fault interrupted.
    """

    def __init__(
        self,
        rig: Rig,
        spec: Specification | None = None,
        segmenter: Path | None = None,
        confirm: bool = True,
        confirm_success: bool = False,
        masks: str = "segnet",
    ) -> None:
        shield = None
        if spec is not None:
            from pushgrasp.safety.shield import Shield

            shield = Shield(spec, "hard", rig.cell.gripper, cell=rig.cell)
        ask_operator = (
            (lambda: prompt_for_confirmation("Was that the target, and nothing else?"))
            if confirm_success
            else None
        )
        self.rig, self._segmenter, self._confirm, self._masks = rig, segmenter, confirm, masks
        self.task = RealTask(rig, shield, ask_operator)
        self._directory = tempfile.TemporaryDirectory(prefix="pushgrasp-")
        self._preview_path = Path(self._directory.name) / "preview.png"
        self.step_records: list[StepRecord] = []
        self.ground_truth: GroundTruth | None = None
        """The state of the simulator, if `open` has set one up."""
        self.matches_png: bytes | None = None
        """The latest image of objects that matched a description equally well."""
        self.keeps_all_frames = False
        """Whether every step keeps its camera frames, and not only the first `DETAILED_STEP_COUNT`."""
        self.is_declined = False
        """Whether the operator has declined an action of this episode."""

    @classmethod
    def open_real_robot(
        cls,
        cell: Cell,
        spec: Specification | None = None,
        segmenter: Path | None = None,
        confirm: bool = True,
        confirm_success: bool = True,
        masks: str = "segnet",
    ) -> Session:
        """Return a session on the real robot of `cell`, whose cameras must be calibrated."""
        rig = open_real_rig(cell)
        try:
            check_calibrated(cell)
            return cls(rig, spec, segmenter, confirm, confirm_success, masks)
        except BaseException:
            rig.close()
            raise

    @classmethod
    def open(cls, runner: Runner, masks: str, confirm: bool) -> Session:
        """Return a session on the back end of `runner`. A simulator is set up with the round of its seed."""
        setup = runner.setup
        if setup.backend == REAL_BACKEND:
            if masks == "truth":
                raise InputError("--masks truth needs a simulator and not a real robot")
            return cls.open_real_robot(runner.cell, runner.spec, setup.segmenter, confirm, False, masks)
        task, case = runner.task, runner.cases[setup.seed % len(runner.cases)]
        noise, task.sensing = task.sensing.noise, replace(task.sensing, masks="exact")
        scene, rng = case.draw(setup.seed)
        task.reset(scene, case.limits, rng)
        rig = SimulatedRig(task.robot.simulator, noise, setup.seed)
        session = cls(rig, runner.spec, setup.segmenter, confirm, masks=masks)
        session.ground_truth = GroundTruth(rig, task.robot.scene)
        return session

    def run_episode(
        self, policy: Policy, limits: Limits, instruction: str = "", target: Target | None = None
    ) -> Rollout:
        """Run one episode with `policy`, which is already reset. Without a `target`, ask the operator."""
        frames = self.begin_episode(instruction)
        return self.play_target(policy, self.task.reset(frames, self.resolve_target(frames, target), limits))

    def begin_episode(self, instruction: str = "") -> list[Frame]:
        """Clear the records, move the arm out of view with the operator's consent, and capture the frames."""
        self.step_records, self.task.interrupted_step, self.is_declined = [], None, False
        prompt = f"Set the table for {instruction}, and stand clear. " * bool(instruction)
        if self._confirm and not prompt_for_confirmation(
            f"{prompt}Move the arm so that the cameras can look?"
        ):
            raise InputError("the move was not confirmed, so nothing moved")
        return self.task.capture_frames()

    def play_target(self, policy: Policy, observation: Observation) -> Rollout:
        """Run `policy` on the target for which `task` has been reset, and append to `step_records`."""
        try:
            return play(
                self.task,
                policy,
                observation,
                confirm=self._confirm_action,
                on_step=self._record_step,
                detailed=DETAILED_STEP_COUNT,
            )
        except BaseException:
            if self.task.interrupted_step is not None:
                self._record_step(StepRecord(*self._pending_decision, 0.0, self.task.interrupted_step))
            raise

    def close(self) -> None:
        self.rig.close()
        self._directory.cleanup()

    def resolve_target(self, frames: list[Frame], target: Target | None) -> TargetFinder:
        """Return the finder of `target` in the latest `frames`. Without a `target`, ask the operator."""
        if target is not None:
            return target if callable(target) else self._create_finder(frames, target)
        _write_image(self._preview_path, frames[0].color)
        while True:
            answer = prompt_for_text(
                f"The first camera sees {self._preview_path}. Target (a name, U V, or Enter to click):"
            )
            try:
                numbers = re.fullmatch(r"[\d\s.,()]+", answer) and re.findall(r"\d+(?:\.\d+)?", answer)
                selection = tuple(map(float, numbers)) if numbers else answer or prompt_for_click(frames[0])
                return self._create_finder(frames, selection)
            except InputError as error:
                print_message(str(error))

    def _create_finder(self, frames: list[Frame], target: str | tuple[float, ...]) -> TargetFinder:
        if not isinstance(target, str):
            return create_selection_finder(frames, target)
        if self._masks == "truth" and self.ground_truth is not None:
            return self.ground_truth.create_finder(self.ground_truth.find_object(target))
        if self._masks == "text":
            return create_text_finder(target, self.rig.cell.workspace, self._write_matches)
        return create_segmenter_finder(frames, target, self._segmenter)

    def _confirm_action(self, observation: Observation, decision: Decision) -> bool:
        task, action, gripper = self.task, decision.action, self.task.cell.gripper
        self._pending_frames, self._pending_decision = task.frames, (observation, decision)
        print_message(f"Action {len(self.step_records) + 1}: {_describe_action(action, gripper)}")
        if not self._confirm or action.primitive == "wait" or task.find_violation(action):
            return True
        overlay = draw_overlay(task.frames[0], task.masks[0], observation, action, gripper, action.primitive)
        _write_image(self._preview_path, overlay)
        self.is_declined = not prompt_for_confirmation(f"It is drawn in {self._preview_path}. Execute it?")
        return not self.is_declined

    def _record_step(self, record: StepRecord) -> None:
        has_frames = self.keeps_all_frames or len(self.step_records) < DETAILED_STEP_COUNT
        frames = self._pending_frames if has_frames else []
        self.step_records.append(replace(record, frames=frames))
        if record.step.fault:
            print_message(f"  {record.step.fault}")

    def _write_matches(self, image: np.ndarray) -> Path:
        _write_image(path := self._preview_path.with_name("matches.png"), image)
        self.matches_png = path.read_bytes()
        return path


def _write_image(path: Path, image: np.ndarray) -> None:
    write_atomically(path, cv2.imencode(".png", image[..., ::-1])[1].tobytes())


def _describe_action(action: Action, gripper: Gripper) -> str:
    start, end = (
        ", ".join(f"{value:.3f}" for value in point) for point in (action.position, action.end or ())
    )
    azimuth = math.degrees(math.atan2(action.approach[1], action.approach[0])) % 360
    tilt = f", tilted {action.tilt:.0f}° and advancing toward {azimuth:.0f}°" if action.tilt else ""
    if action.end:
        return f"push from ({start}) to ({end}){tilt}"
    opening = f", {1000 * get_opening(action, gripper):.0f} mm open" if action.opening else ""
    return (
        f"{action.primitive} at ({start}), closing along {math.degrees(action.yaw) % 180:.0f}°{opening}{tilt}"
    )


def prompt_for_click(frame: Frame) -> tuple[float, ...]:
    """Show `frame` in a window, and return the (u, v) pixel that the operator clicks."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InputError("there is no display to click on: type the pixel's column and row")
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(num="Click the target")
    axes.imshow(frame.color)
    clicks = figure.ginput(1, timeout=CLICK_TIMEOUT) if figure.canvas.required_interactive_framework else []
    pyplot.close(figure)
    if not clicks:
        raise InputError(f"no click was received within {CLICK_TIMEOUT:g} s: type the pixel's column and row")
    return tuple(map(float, clicks[0]))
