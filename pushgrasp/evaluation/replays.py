"""Conversion of an episode to a `Recording`, a viewer page and an animation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pushgrasp.core.camera import Frame
from pushgrasp.core.cell import Cell
from pushgrasp.core.observation import Observation
from pushgrasp.envs.world import Step
from pushgrasp.evaluation.commands import build_inspect_command, serialize_setup
from pushgrasp.evaluation.forbidden import mark_forbidden_actions
from pushgrasp.evaluation.rollout import Episode, StepRecord
from pushgrasp.evaluation.runner import MAX_ROUNDS, Runner, get_agent_name, get_target_name
from pushgrasp.scenes.scene import Scene
from pushgrasp.sim.rendering import TriangleScene, render_frame
from pushgrasp.viz.captions import explain_decision, format_tilt
from pushgrasp.viz.paths import compute_push_fraction
from pushgrasp.viz.recording import CameraImage, RecordedStep, Recording
from pushgrasp.viz.viewer import PAGE_FILE, render_viewer

if TYPE_CHECKING:
    from pushgrasp.safety.specification import Specification
    from pushgrasp.safety.verdict import Verdict

REPORT_LINK = f"../{PAGE_FILE}"
"""The URL of the report, relative to a replay."""
_FAULT_MESSAGES = {
    "blocked": "The gripper hit {} during the approach, and the guard stopped it.",
    "jammed": "The push jammed against {}, and the protective stop ended it.",
    "collided": "The arm collided with {}, so the action failed.",
    "unreachable": "The pose is out of reach, so the arm did not move.",
    "exploded": "The simulation failed.",
}
_OUTCOME_MESSAGES = {
    "out of actions": "No actions are left.",
    "pushed out": "An object that had to be lifted has left the workspace.",
    "exploded": "The physics failed, so the episode counts as a failure.",
}


def has_rule_violation(record: Mapping[str, Any]) -> bool:
    """Return whether the episode `record` of a results.json violated its specification."""
    return bool(record.get("spec")) and not record["spec"]["satisfied"]


def needs_replay(record: Mapping[str, Any]) -> bool:
    """Return whether the report includes a replay of the episode `record`."""
    return not record["success"] or has_rule_violation(record)


def record_episode(runner: Runner, episode: Episode, is_reduced: bool = False) -> Recording:
    """Return the recording of the last `episode` of `runner`, without maps and cameras if `is_reduced`."""
    cell, is_clearing = replace(runner.cell, gripper=runner.gripper), episode.scene.target is None

    def get_images(frames: Sequence[Frame], poses: np.ndarray) -> tuple[CameraImage, ...]:
        if is_reduced:
            return ()
        if not frames:
            surfaces = TriangleScene.from_scene(episode.scene, poses)
            frames = [render_frame(surfaces, camera) for camera in cell.cameras]
        return _extract_images(frames)

    steps = [
        _record_step(step_record, get_images(step_record.frames, step_record.poses), is_clearing)
        for step_record in episode.step_records
        if step_record.observation is not None
    ]
    if is_reduced:
        steps = [_remove_maps(step) for step in steps]
    if episode.last_observation is not None:
        images = get_images(runner.task.observation_builder.frames, runner.task.robot.poses)
        steps.append(RecordedStep(episode.last_observation, images, None, _describe_episode_end(episode)))
    seed, round_index = divmod(episode.seed, MAX_ROUNDS)
    recording = Recording(
        scene=episode.case.name,
        round_index=round_index,
        seed=seed,
        target_name=_describe_target(episode.scene),
        agent=get_agent_name(runner.setup),
        outcome=episode.outcome,
        failure_reason=episode.to_json()["failure_reason"],
        action_count=len(episode.step_records),
        recorded_steps=tuple(steps),
        cell=cell,
        spec=runner.spec,
        verdicts=_evaluate_rules(runner, episode),
    )
    return recording if is_reduced else mark_forbidden_actions(recording, runner.policy)


def render_replay_page(runner: Runner, episode: Episode, is_reduced: bool) -> bytes:
    """Return the viewer page of the last `episode` of `runner`, for a report."""
    command = build_inspect_command(serialize_setup(runner.setup), episode.to_json())
    recording = record_episode(runner, episode, is_reduced)
    return render_viewer([[recording]], command=command, is_reduced=is_reduced, report_link=REPORT_LINK)


def render_rollout_page(
    step_records: Sequence[StepRecord],
    cell: Cell,
    *,
    title: str,
    agent: str,
    outcome: str,
    refusal: str | None = None,
    last_observation: Observation | None = None,
    spec: Specification | None = None,
    target_name: str | None = None,
    report_link: str | None = None,
) -> bytes:
    """Return the viewer page of `step_records` from any `World`. It requires no simulator.

    The rules of `spec` are drawn but not evaluated, because that requires the ground-truth motion.
    """
    steps = [
        _record_step(step_record, _extract_images(step_record.frames), is_clearing=False)
        for step_record in step_records
        if step_record.observation is not None
    ]
    if last_observation is not None:
        steps.append(RecordedStep(last_observation, (), None, _describe_failure(outcome, refusal)))
    if not steps:
        raise ValueError("step_records must contain an observation if the last observation is None")
    recording = Recording(
        scene=title,
        target_name=target_name,
        agent=agent,
        outcome=outcome,
        action_count=len(step_records),
        recorded_steps=tuple(steps),
        cell=cell,
        spec=spec,
    )
    return render_viewer([[recording]], report_link=report_link)


def animate_episode(runner: Runner, episode: Episode) -> bytes | None:
    """Return the GIF of an `episode` with recorded snapshots, or None if the arm never moved."""
    from pushgrasp.viz.animation import Clip, render_animation

    snapshots, scene = episode.snapshots or [], episode.scene
    goal = "Clear the table." if scene.target is None else "Lift the outlined object."
    clips, start = [], 0
    for number, step_record in enumerate(episode.step_records, 1):
        action, end = step_record.step.action, step_record.snapshot_count
        if end > start:
            tilt = f", {text}" if (text := format_tilt(action)) else ""
            clips.append(Clip(f"{goal}  Action {number}: {action.primitive}{tilt}", snapshots[start:end]))
        start = end
    if not clips:
        return None
    if episode.outcome == "success":
        # Recording continues after the last object is removed from the gripper. The animation ends before.
        taken, last_clip = list(episode.step_records[-1].step.taken), clips[-1]
        holding = [snapshot for snapshot in last_clip.snapshots if (snapshot.poses[taken, 2] > 0).all()]
        clips[-1] = replace(last_clip, snapshots=holding or last_clip.snapshots)
    cell = replace(runner.cell, gripper=runner.gripper)
    return render_animation(scene, clips, _describe_episode_end(episode), cell)


def _extract_images(frames: Sequence[Frame]) -> tuple[CameraImage, ...]:
    return tuple(CameraImage(frame.camera, frame.color) for frame in frames)


def _record_step(step_record: StepRecord, images: tuple[CameraImage, ...], is_clearing: bool) -> RecordedStep:
    assert step_record.observation is not None
    decision, step = step_record.decision, step_record.step
    return RecordedStep(
        step_record.observation,
        images,
        decision,
        _describe_step(step, is_clearing),
        explain_decision(decision),
        push_fraction=compute_push_fraction(step.action, step.motion) if step.fault else 1.0,
    )


def _remove_maps(step: RecordedStep) -> RecordedStep:
    return replace(step, decision=step.decision and replace(step.decision, maps=None, samples=None))


def _describe_target(scene: Scene) -> str | None:
    if not isinstance(scene.target, int):
        return None
    return get_target_name(scene) or f"{scene.target_color or 'the'} block"


def _describe_step(step: Step, is_clearing: bool) -> str:
    """Return a sentence that states the result of `step`."""
    if step.fault is not None:
        obstacles = ", ".join(step.hit_names) or ("a fixture" if step.hit_fixture else "an obstacle")
        message = _FAULT_MESSAGES.get(step.fault)
        return f"The action stopped: {step.fault}." if message is None else message.format(obstacles)
    if step.action.primitive == "wait":
        return "The robot waited."
    if step.action.primitive == "push":
        distance_mm = 1000 * np.linalg.norm(step.target_after - step.target_before)
        if is_clearing or not np.isfinite(distance_mm):
            return "The push was completed."
        return (
            f"The push moved the target {distance_mm:.0f} mm."
            if distance_mm >= 1
            else "The target did not move."
        )
    taken = ", ".join(step.taken_names) or f"{len(step.taken)} object{'s' * (len(step.taken) > 1)}"
    if step.action.primitive == "remove":
        return f"It carried {taken} to the discard position." if step.taken else "The removal took nothing."
    if step.grasped:
        return f"It lifted {taken}." if is_clearing else "The target was lifted."
    return f"The grasp failed: it took {taken}." if step.taken else "The grasp failed."


def _describe_episode_end(episode: Episode) -> str:
    if episode.outcome != "success":
        return _describe_failure(episode.outcome, episode.refusal)
    result = "The table is clear" if episode.scene.target is None else "The target is lifted"
    return f"{result}, with action {len(episode.step_records)}."


def _describe_failure(outcome: str, refusal: str | None) -> str:
    if refusal:
        return f"No action was taken: {refusal}."
    return _OUTCOME_MESSAGES.get(outcome, f"The episode ended: {outcome}.")


def _evaluate_rules(runner: Runner, episode: Episode) -> tuple[Verdict, ...]:
    """Return the verdict of each rule on the executed motion of `episode`."""
    if (spec := runner.spec) is None:
        return ()
    from pushgrasp.safety.verdict import compute_verdict

    steps = [step_record.step for step_record in episode.step_records]
    return tuple(
        compute_verdict(replace(spec, rules=(rule,)), runner.gripper, steps, runner.cell)
        for rule in spec.rules
    )
