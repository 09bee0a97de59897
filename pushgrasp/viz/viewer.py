"""Serialization of recordings into a self-contained HTML page."""

import base64
import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import cv2
import jinja2
import numpy as np

from pushgrasp.agents.policy import Affordances, Decision
from pushgrasp.core.action import PRIMITIVES, ROTATIONS
from pushgrasp.core.gripper import Gripper
from pushgrasp.viz import maps as palette
from pushgrasp.viz.areas import AREA_OPACITY, compute_areas, compute_outlines
from pushgrasp.viz.captions import find_glossary_terms, format_action, format_verdict
from pushgrasp.viz.legend import create_legend
from pushgrasp.viz.maps import compute_half_extents, get_scale_maximum, render_background
from pushgrasp.viz.paths import compute_action_polylines
from pushgrasp.viz.recording import CameraImage, RecordedStep, Recording

PAGE_FILE = "index.html"
UNOBSERVED_HEIGHT = 255
"""The byte value of an unseen pixel. Smaller values encode heights in steps of whole millimeters."""
_MAX_IMAGE_WIDTH = 640
_ENCODER_OPTIONS = {
    "jpeg": (
        cv2.IMWRITE_JPEG_QUALITY,
        85,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ),
    "png": (cv2.IMWRITE_PNG_COMPRESSION, 4),
}


def render_page(template: str, **values: Any) -> bytes:
    """Render `template`, a file in pages/, with all `values` escaped."""
    return _get_environment().get_template(template).render(values).encode(errors="replace")


def render_viewer(
    episodes: Sequence[Sequence[Recording]],
    animation: bytes | None = None,
    command: str | None = None,
    is_reduced: bool = False,
    report_link: str | None = None,
) -> bytes:
    """Return the viewer page.

    Args:
        episodes: For each episode, one recording, or two of the same scene to display side by side.
        animation: A GIF to display at the top.
        command: The shell command that replays the episode.
        is_reduced: Whether maps and camera images were omitted from the recordings.
        report_link: The relative URL of the report that lists the episode.
    """
    data = {
        "primitives": PRIMITIVES,
        "rotationCount": ROTATIONS,
        "colormap": palette.COLORMAP.tolist(),
        "opacity": {"allowed": palette.VALUE_OPACITY, "masked": palette.MASKED_OPACITY, "area": AREA_OPACITY},
        "colors": {
            "table": palette.TABLE_COLOR,
            "target": palette.TARGET_COLOR,
            "targetOutline": palette.TARGET_OUTLINE_COLOR,
            "unseen": palette.UNOBSERVED_COLOR,
            "forbidden": palette.FORBIDDEN_COLOR,
            "masked": palette.MASKED_COLOR,
            "sample": palette.SAMPLE_COLOR,
            "forbiddenSample": palette.FORBIDDEN_SAMPLE_COLOR,
            "action": palette.ACTION_COLOR,
            "actionOutline": palette.ACTION_OUTLINE_COLOR,
        },
        "unseenHeight": UNOBSERVED_HEIGHT,
        "isReduced": is_reduced,
        "episodes": [
            [_serialize_recording(recording) for recording in recordings] for recordings in episodes
        ],
    }
    steps = (step for recordings in episodes for recording in recordings for step in recording.recorded_steps)
    return render_page(
        "viewer.html",
        data=data,
        title=episodes[0][0].episode_label,
        animation=animation and _encode_data_url("gif", animation),
        command=command,
        report_link=report_link,
        glossary=find_glossary_terms(step.reason for step in steps),
    )


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pushgrasp.viz", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _serialize_recording(recording: Recording) -> dict[str, Any]:
    workspace, spec = recording.recorded_steps[0].observation.workspace, recording.spec
    rules = spec.rules if spec else ()
    verdicts = [(format_verdict(verdict), verdict.satisfied) for verdict in recording.verdicts]
    height_scale_mm = recording.height_scale_mm
    height_step_mm = math.ceil(height_scale_mm / (UNOBSERVED_HEIGHT - 1))
    return {
        "scene": recording.scene,
        "roundLabel": recording.round_label,
        "episodeLabel": recording.episode_label,
        "targetName": recording.target_name,
        "agent": recording.agent,
        "outcome": recording.outcome_label,
        "failureReason": recording.failure_reason,
        "actionCount": recording.action_count,
        "wholeWorkspace": recording.whole_workspace,
        "workspace": {"x": workspace.x, "y": workspace.y, "shape": workspace.shape},
        "heightScale": height_scale_mm,
        "heightStep": height_step_mm,
        "areas": [
            {"name": area.name, "color": area.color, "rings": _serialize_polylines(area.rings)}
            for area in compute_areas(recording.cell, spec)
        ],
        "rules": [
            {"text": rule.text, "verdict": verdict, "isSatisfied": is_satisfied}
            for rule, (verdict, is_satisfied) in zip(
                rules, verdicts or [("", False)] * len(rules), strict=True
            )
        ],
        "steps": [_serialize_step(recording, step, height_step_mm) for step in recording.recorded_steps],
    }


def _serialize_step(recording: Recording, step: RecordedStep, height_step_mm: int) -> dict[str, Any]:
    observation, gripper = step.observation, recording.cell.gripper
    height_levels = np.rint(1000 * observation.height / height_step_mm).clip(0, UNOBSERVED_HEIGHT - 1)
    executed, unexecuted = step.compute_polylines(gripper)
    data = {
        "reason": step.reason,
        "result": step.result,
        "legend": [
            {
                "label": entry.label,
                "color": entry.color,
                "edgeColor": entry.edge_color,
                "symbol": entry.symbol,
            }
            for entry in create_legend(recording, step)
        ],
        "background": _encode_image("png", render_background(observation)),
        "color": _encode_image("jpeg", observation.color),
        "height": _encode_bytes(np.nan_to_num(height_levels, nan=UNOBSERVED_HEIGHT)),
        "target": _encode_bytes(observation.target),
        "targetOutlines": _serialize_polylines(compute_outlines(observation.target, observation.workspace)),
        "polylines": _serialize_polylines(executed),
        "unexecuted": _serialize_polylines(unexecuted),
        "cameras": [_serialize_camera(image, executed, unexecuted) for image in step.camera_images],
    }
    return data | (
        _serialize_decision(step.decision, step.forbidden_samples, gripper) if step.decision else {}
    )


def _serialize_camera(
    image: CameraImage, executed: list[np.ndarray], unexecuted: list[np.ndarray]
) -> dict[str, Any]:
    scale = min(_MAX_IMAGE_WIDTH / image.color.shape[1], 1)

    def project(polylines: list[np.ndarray]) -> list[Any]:
        return _serialize_polylines([scale * (image.camera.project(line) + 0.5) for line in polylines], 1)

    resized = cv2.resize(image.color, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return {
        "image": _encode_image("jpeg", resized),
        "tilt": round(image.tilt),
        "polylines": project(executed),
        "unexecuted": project(unexecuted),
    }


def _serialize_decision(
    decision: Decision, is_forbidden: np.ndarray | None, gripper: Gripper
) -> dict[str, Any]:
    action = decision.action
    data: dict[str, Any] = {
        "primitive": action.primitive,
        "action": format_action(action, gripper),
        "yaw": action.yaw,
        "isTilted": action.tilt > 0,
    }
    if decision.maps is not None:
        data["maps"] = _serialize_maps(decision.maps)
    if (choice := decision.choice) is not None:
        data["choice"] = {
            "probabilities": _round_array(choice.probabilities),
            "critics": _round_array(choice.critics),
        }
    if decision.belief is not None:
        data["belief"] = _encode_bytes(np.rint(255 * decision.belief.clip(0, 1)))
    if (samples := decision.samples) is not None:
        data["samples"] = [
            {
                "polylines": _serialize_polylines(compute_action_polylines(samples[index], gripper)),
                "isForbidden": is_forbidden is not None and bool(is_forbidden[index]),
            }
            for index in range(len(samples))
        ]
    return data


def _serialize_maps(maps: Affordances) -> dict[str, Any]:
    maximum = get_scale_maximum(maps)
    return {
        "center": maps.centre.tolist(),
        "resolution": maps.cell,
        "size": maps.values.shape[-1],
        "halfExtents": compute_half_extents(maps),
        "maximum": maximum,
        "best": maps.best and [int(index) for index in maps.best],
        "values": _encode_bytes(np.rint(maps.values.clip(0) * (255 / maximum))),
        # 0 is infeasible, 1 is forbidden by the rules, and 2 is allowed.
        "states": _encode_bytes(maps.feasible.astype(np.uint8) + maps.allowed),
    }


def _serialize_polylines(polylines: Sequence[np.ndarray], digits: int = 4) -> list[Any]:
    """Return the first two coordinates of the points of `polylines`, as nested lists."""
    return [_round_array(polyline[:, :2], digits) for polyline in polylines]


def _round_array(array: np.ndarray, digits: int = 4) -> list[Any]:
    return list(np.round(array.astype(float), digits).tolist())


def _encode_bytes(array: np.ndarray) -> str:
    """Return `array` as uint8, delta-encoded, deflated and in base64."""
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    deltas = np.diff(array.astype(np.uint8).ravel(), prepend=np.uint8(0))
    return base64.b64encode(compressor.compress(deltas.tobytes()) + compressor.flush()).decode()


def _encode_image(image_format: str, image: np.ndarray) -> str:
    bgr_image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, content = cv2.imencode(f".{image_format}", bgr_image, _ENCODER_OPTIONS[image_format])
    return _encode_data_url(image_format, content.tobytes())


def _encode_data_url(image_format: str, content: bytes) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
