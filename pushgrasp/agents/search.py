"""The estimate of a hidden target's position, from the heightmaps of the current episode."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pushgrasp.agents.sampling.obstacles import compute_movable_height
from pushgrasp.core.action import Action
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import NoActionError, create_choice_error
from pushgrasp.core.observation import Observation
from pushgrasp.storage.weights import SHIPPED_WEIGHTS_DIRECTORY, WEIGHTS_FILE

EVIDENCE_RESOLUTION = 0.004
"""The side of an evidence pixel, in meters."""
EVIDENCE_CHANNELS = (
    "height",
    "unobserved",
    "min_height",
    "initial_height",
    "previous_height",
    "last_action",
    "earlier_actions",
    "last_target_mask",
    "target_was_seen",
)
"""Heights are millimeters, and the other channels range from 0 to `MASK_VALUE`."""
MASK_VALUE = 100
MIN_CLUTTER_HEIGHT = 0.01
_STROKE_WIDTH = 0.024
"""The width of the area that an action sweeps, in meters."""
_REVISIT_RADIUS = 0.04
"""The distance, in meters, within which two searches count as visits to one position."""
_CENTER_PRIOR_RADIUS = 0.1


@dataclass(frozen=True, eq=False)
class SearchMemory:
    """The part of an episode's history that the search reads."""

    channels: np.ndarray | None = None
    """(h, w, C − 2) uint8: the `EVIDENCE_CHANNELS` that describe the past. None before the first action."""
    visited_positions: tuple[np.ndarray, ...] = ()
    """The world (x, y) of each search since the target was last visible."""


class Search:
    """Locates a hidden target. It keeps no episode state: that is a `SearchMemory`.

    `rule` is "belief" for the shipped network, a run of `train --agent search`, or "tallest" for the
    paper's rule, which always selects the highest clutter.
    """

    def __init__(self, rule: str | Path = "belief", cell: Cell | None = None) -> None:
        self._weights_path, self._fixtures = find_search_weights(rule), cell.fixtures if cell else ()

    def locate_target(self, observation: Observation, memory: SearchMemory) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W) priority of each pixel, in [0, 1], and the world (x, y) of its maximum."""
        height = cv2.medianBlur(compute_movable_height(observation, self._fixtures), 5)
        if height.max() < MIN_CLUTTER_HEIGHT:
            raise NoActionError("the target is not in view, and there is no clutter that could hide it")
        if self._weights_path is None:
            belief = cv2.blur(height, (5, 5))
        else:
            from pushgrasp.agents.belief import BeliefNet

            density = BeliefNet.load(self._weights_path).predict_density(
                self.encode_evidence(observation, memory)
            )
            density = cv2.GaussianBlur(density, (0, 0), _STROKE_WIDTH / 2 / EVIDENCE_RESOLUTION)
            # By the rule of succession, a position counts 1 / (n + 1) after n unsuccessful visits.
            visits = sum(
                _render_gaussian(observation, xy, _REVISIT_RADIUS) for xy in memory.visited_positions
            )
            belief = cv2.resize(density, height.shape[::-1]) * (height > MIN_CLUTTER_HEIGHT) / (1 + visits)
            # Of two equal stacks, the one nearer the center leaves more space for a push.
            belief *= 0.5 + _render_gaussian(observation, observation.workspace.centre, _CENTER_PRIOR_RADIUS)
        peak = np.unravel_index(belief.argmax(), belief.shape)
        return belief / belief[peak], observation.workspace.to_world(peak)

    def encode_evidence(self, observation: Observation, memory: SearchMemory) -> np.ndarray:
        """Return the (h, w, C) uint8 `EVIDENCE_CHANNELS`."""
        height = downsample_to_evidence(
            observation, 1000 * compute_movable_height(observation, self._fixtures)
        )
        unobserved = downsample_to_evidence(observation, MASK_VALUE * np.isnan(observation.height))
        if memory.channels is None or memory.channels.shape[:2] != height.shape:
            return np.dstack([height, unobserved, *[height] * 3, *[np.zeros_like(height)] * 4])
        evidence = np.dstack([height, unobserved, memory.channels])
        evidence[..., 2] = np.where(unobserved, evidence[..., 2], np.minimum(evidence[..., 2], height))
        return evidence

    def update_memory(
        self,
        memory: SearchMemory,
        observation: Observation,
        action: Action,
        target_estimate: np.ndarray | None,
    ) -> SearchMemory:
        """Return `memory` after `action`. `target_estimate` is the searched (x, y), if any."""
        evidence = cv2.split(self.encode_evidence(observation, memory))
        height, _, min_height, initial_height, _, last_action, earlier_actions, target_mask, was_seen = (
            evidence
        )
        endpoints = np.array([action.position, action.end or action.position])[:, :2]
        start, end = ((endpoints - observation.workspace.low) / EVIDENCE_RESOLUTION).astype(int).tolist()
        stroke = cv2.line(
            np.zeros_like(height), start, end, MASK_VALUE, round(_STROKE_WIDTH / EVIDENCE_RESOLUTION)
        )
        earlier_actions = np.maximum(last_action, earlier_actions)
        if observation.target.any():
            target_mask = downsample_to_evidence(observation, MASK_VALUE * observation.target)
            was_seen, earlier_actions = np.full_like(was_seen, MASK_VALUE), np.zeros_like(earlier_actions)
        return SearchMemory(
            np.dstack([min_height, initial_height, height, stroke, earlier_actions, target_mask, was_seen]),
            () if target_estimate is None else (*memory.visited_positions, target_estimate),
        )


def find_search_weights(rule: str | Path) -> Path | None:
    """Return the weights file of a search `rule`, or None for "tallest"."""
    if rule == "tallest":
        return None
    path = SHIPPED_WEIGHTS_DIRECTORY / "search.safetensors" if rule == "belief" else Path(rule)
    if not path.exists():
        raise create_choice_error("search", str(rule), ("belief", "tallest", "a run of train --agent search"))
    return (path / WEIGHTS_FILE if path.is_dir() else path).resolve()


def downsample_to_evidence(observation: Observation, image: np.ndarray) -> np.ndarray:
    """Return the (H, W) workspace `image` as (h, w) uint8 at `EVIDENCE_RESOLUTION`."""
    workspace = observation.workspace
    size = np.maximum(np.round((workspace.high - workspace.low) / EVIDENCE_RESOLUTION), 1).astype(int)
    return cv2.resize(image.clip(0, 255).astype(np.uint8), size.tolist(), interpolation=cv2.INTER_AREA)


def _render_gaussian(observation: Observation, xy: np.ndarray, radius: float) -> np.ndarray:
    """Return an (H, W) Gaussian with a peak of 1 at the world point `xy`."""
    workspace = observation.workspace
    rows, columns = (
        np.exp(-0.5 * ((np.arange(count) - center) * workspace.resolution / radius) ** 2)
        for count, center in zip(workspace.shape, workspace.to_pixel(xy), strict=True)
    )
    return np.outer(rows, columns)
