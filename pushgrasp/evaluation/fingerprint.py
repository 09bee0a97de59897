"""Hashes that identify an episode, so that `compare` pairs only identical episodes."""

import hashlib
import json
from dataclasses import astuple
from pathlib import Path

from pushgrasp.core.cell import Cell
from pushgrasp.evaluation.rollout import Episode
from pushgrasp.evaluation.settings import Setup


def compute_fingerprint(episode: Episode, setup: Setup, cell: Cell, masks: str) -> dict[str, str]:
    """Return one hash for each aspect of `episode`.

    All hashes but `target` cover only what precedes the physics, so they are equal on every machine and
    back end. `target` covers what is selected after the objects settle: the accepted draw and its target.
    """
    scene = episode.sampled_scene
    bodies = [
        (Path(body.shape.name).name, body.name, body.shape.extent, body.scale, body.pose, body.mass)
        for body in scene.bodies
    ]
    parts = {
        "scene": (bodies, [body.friction for body in scene.bodies], scene.target, setup.same_colour),
        "target": (episode.draw_count, _identify_target(episode)),
        "limits": (astuple(episode.case.limits), setup.task),
        "cell": (astuple(cell.workspace), [astuple(fixture) for fixture in cell.fixtures]),
        "sensing": (masks, setup.noise, [(mount.intrinsics, mount.pose) for mount in cell.mounts]),
    }
    return {name: _compute_digest(part) for name, part in parts.items()}


def _identify_target(episode: Episode) -> tuple[str, int] | None:
    """Return the name of the target and its index among the objects with that name."""
    if not isinstance(index := episode.scene.target, int):
        return None
    names = [body.name for body in episode.scene.bodies]
    return names[index], names[:index].count(names[index])


def _compute_digest(value: object) -> str:
    """Return a short hash of `value`, with floats rounded to four decimal places."""
    text = json.dumps(value, default=lambda array: array.tolist())
    rounded = json.loads(text, parse_float=lambda number: round(1e4 * float(number)))
    return hashlib.sha256(repr(rounded).encode()).hexdigest()[:12]
