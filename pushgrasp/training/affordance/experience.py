"""The labeled data that a worker returns from one round."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.sampling.grid import ActionGrid
from pushgrasp.storage.curve import CurveRow

LABELS_PER_CROP = 16
"""A crop's row holds this many `pixels` (primitive, row, column), `values` and `weights`, zero-padded."""
EPISODE_SUCCESS_METRIC, EPISODE_ACTIONS_METRIC = "episodes/success_rate", "episodes/mean_actions"
GRASP_SUCCESS_METRIC = "trials/grasp success"

Row = dict[str, Any]


@dataclass(eq=False)
class Experience:
    """Rows for the replay buffers of the same names, and metrics to log."""

    simulated: list[Row] = field(default_factory=list)
    """Crops that the simulator labeled."""
    surrogate: list[Row] = field(default_factory=list)
    """Crops that the planar model labeled."""
    grasps: list[Row] = field(default_factory=list)
    """The inputs of the grasp networks, with the labels of the simulator or of the contact model."""
    contacts: list[Row] = field(default_factory=list)
    """The contact features of simulated grasps and removals, with their success."""
    transitions: list[Row] = field(default_factory=list)
    """The selector's transitions."""
    repetitions: list[Row] = field(default_factory=list)
    """Actions that followed others of their primitive."""
    metrics: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    action_count: int = 0

    def add_episode(self, is_success: bool, counted_actions: int) -> None:
        """Record the outcome of an episode that has ended."""
        self.metrics[EPISODE_SUCCESS_METRIC].append(is_success)
        self.metrics[EPISODE_ACTIONS_METRIC].append(counted_actions)


def create_curve_row(steps: int, experiences: list[Experience]) -> CurveRow:
    """Return the training curve's row for the `experiences` of a round that ended at `steps`."""
    successes, lengths, grasps = (
        [value for experience in experiences for value in experience.metrics.get(name, ())]
        for name in (EPISODE_SUCCESS_METRIC, EPISODE_ACTIONS_METRIC, GRASP_SUCCESS_METRIC)
    )
    return CurveRow(
        steps, len(successes), int(sum(successes)), int(sum(lengths)), len(grasps), int(sum(grasps))
    )


def create_crop_rows(
    agent: AgentConfig,
    grid: ActionGrid,
    pixel_indices: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | float = 1.0,
    features: np.ndarray | None = None,
) -> list[Row]:
    """Return one row for each rotation among N labeled `pixel_indices`. Grasps need `features`."""
    primitive, rotation, row, column = np.unravel_index(pixel_indices, grid.shape)
    features = np.zeros((len(values), agent.grasp_input_size)) if features is None else features
    labels = np.column_stack(
        [primitive, row, column, values, np.broadcast_to(weights, len(values)), features]
    )
    rows = []
    for index in np.unique(rotation):
        crop_labels, padded = (
            labels[rotation == index][:LABELS_PER_CROP],
            np.zeros((LABELS_PER_CROP, labels.shape[1]), np.float32),
        )
        padded[: len(crop_labels)] = crop_labels
        rows.append(
            {
                "crops": grid.render_crop(index)[..., : agent.input_channel_count].copy(),
                "pixels": padded[:, :3].astype(np.int16),
                "values": padded[:, 3],
                "weights": padded[:, 4],
                **({"features": padded[:, 5:].astype(np.float16)} if agent.grasp_scorer_hidden_size else {}),
            }
        )
    return rows
