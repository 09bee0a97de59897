"""Convert push-grasp episodes to the rows of a dataset, and back."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pushgrasp.cells.loading import load_cell
from pushgrasp.core.action import PRIMITIVES, PUSH, PUSH_LENGTH, ActionBatch
from pushgrasp.core.cell import Cell
from pushgrasp.core.errors import InputError
from pushgrasp.core.observation import Observation
from pushgrasp.core.pose import MAX_TILT, VERTICAL_APPROACH, compute_tilt
from pushgrasp.core.workspace import Workspace
from pushgrasp.storage.dataset import DatasetReader, DatasetWriter, Episodes, RowShapes
from pushgrasp.storage.records import parse_record
from pushgrasp.training.diffusion.collection_config import CollectionConfig, ImageKind
from pushgrasp.training.diffusion.dataset_extras import (
    OUTCOME_DEFAULT_ROWS,
    EpisodeSummary,
    encode_frames,
    encode_outcomes,
    encode_summaries,
    stack_rows,
)

if TYPE_CHECKING:
    from pushgrasp.evaluation.rollout import StepRecord

DEFAULT_ROWS: dict[str, ArrayLike] = {
    "opening": 0.0,
    "approach": VERTICAL_APPROACH,
    "taken_count": -1,
    **OUTCOME_DEFAULT_ROWS,
}
"""The optional arrays, and the row that each has in a dataset that lacks it."""
VERTICAL_TOLERANCE = 0.5
"""The tilt in degrees up to which an action counts as vertical."""
_PIXELS_PER_READ = 2**21


@dataclass(frozen=True, eq=False)
class Demonstration:
    """One episode: its actions, and the observation before each."""

    observations: list[Observation]
    actions: ActionBatch
    succeeded: bool
    taken_counts: np.ndarray
    """(N,) the number of objects that each action removed from the scene, or -1 if that is unknown."""
    cell: Cell | None = None
    """The cell in which it was collected, if the dataset records it."""


def encode_episodes(
    episodes: Sequence[Sequence[StepRecord]], summaries: Sequence[EpisodeSummary], images: ImageKind = "none"
) -> Episodes:
    """Return one row for each step of `episodes`, except waits and steps without a stored observation.

    `action` is [primitive, x, y, z, yaw, end x, end y]; `opening` is in meters, or 0 if the action has none;
    `approach` is a unit vector; `success` marks the step that lifted the target.
    `summaries` has one entry for each episode, and `images` selects what is stored of the records' frames.
    """
    recorded_episodes = [select_recorded_steps(episode) for episode in episodes]
    records = [record for episode in recorded_episodes for record in episode]
    observations = [record.observation for record in records if record.observation]
    actions = ActionBatch.from_actions([record.step.action for record in records])
    action_columns = [actions.primitive, actions.position, actions.yaw, actions.end[:, :2]]
    arrays = {
        "height": np.array([observation.height for observation in observations], np.float16),
        "color": np.array([observation.color for observation in observations]),
        "target": np.array([observation.target for observation in observations]),
        "action": np.column_stack(action_columns).astype(np.float32),
        "opening": np.nan_to_num(actions.opening).astype(np.float32),
        "approach": actions.approach.astype(np.float32),
        "success": np.array([record.step.lifted_target for record in records]),
        **encode_outcomes([record.step for record in records]),
    }
    summaries = [summary for summary, episode in zip(summaries, recorded_episodes, strict=True) if episode]
    episode_arrays = encode_summaries(summaries, observations[0].workspace)
    if images != "none":
        arrays |= stack_rows([encode_frames(record.frames, images == "rgbd") for record in records])
        final_rows = [encode_frames(summary.final_frames, images == "rgbd") for summary in summaries]
        episode_arrays |= stack_rows(final_rows, prefix="final_")
    return Episodes(
        arrays, np.cumsum([len(episode) for episode in recorded_episodes if episode]), episode_arrays
    )


def append_episode(
    path: Path,
    steps: Sequence[StepRecord],
    attributes: Mapping[str, Any] | None = None,
    summary: EpisodeSummary | None = None,
    images: ImageKind = "none",
) -> bool:
    """Append the `steps` of one simulated or real episode to the dataset at `path`, creating it if necessary.

    `attributes` are JSON values to store with the dataset. Returns False, and writes nothing, if the episode
    has no action.
    """
    observations = [record.observation for record in select_recorded_steps(steps) if record.observation]
    if not observations:
        return False
    workspace, episodes = (
        observations[0].workspace,
        encode_episodes([steps], [summary or EpisodeSummary()], images),
    )
    if any(path.glob("data/*")):
        reader, stored_workspace = open_demonstrations(path)
        if stored_workspace != workspace or not set(reader.names) <= set(episodes.arrays):
            raise InputError(f"{path} holds episodes of another workspace or with other arrays")
    DatasetWriter(path, {**(attributes or {}), "workspace": asdict(workspace)}).append(episodes, DEFAULT_ROWS)
    return True


def open_demonstrations(path: Path) -> tuple[DatasetReader, Workspace]:
    """Validate the dataset's layout. Return its reader, and its workspace or else the default one."""
    metadata = DatasetReader(path, {})
    workspace = parse_record(Workspace, metadata.attributes.get("workspace", {}), path)
    size = workspace.shape
    shapes: RowShapes = {
        "height": size,
        "color": (*size, 3),
        "target": size,
        "action": (7,),
        "success": (),
        **{name: np.shape(row) for name, row in DEFAULT_ROWS.items() if name in metadata.names},
    }
    return DatasetReader(path, shapes), workspace


def read_collection_config(reader: DatasetReader) -> CollectionConfig | None:
    """Return the options of the `collect` command that wrote the dataset, or None for any other dataset."""
    stored = reader.attributes.get("source")
    return parse_record(CollectionConfig, stored, reader.path) if isinstance(stored, dict) else None


def read_demonstrations(path: Path) -> Iterator[Demonstration]:
    """Yield each episode of the dataset at `path`."""
    reader, workspace = open_demonstrations(path)
    cell = load_cell(config.cell) if (config := read_collection_config(reader)) else None
    episodes_per_read = max(_PIXELS_PER_READ // math.prod(workspace.shape), 1)
    for first_index in range(0, len(reader.ends), episodes_per_read):
        episodes = reader.read(first_index, episodes_per_read)
        bounds = zip([0, *episodes.ends], episodes.ends, strict=False)
        for index, (start, end) in enumerate(bounds, first_index):
            arrays = {name: values[start:end] for name, values in episodes.arrays.items()}
            try:
                yield _decode_episode(arrays, workspace, cell)
            except InputError as error:
                raise InputError(f"{path}, episode {index}: {error}") from error


def read_vertical_demonstrations(paths: Iterable[Path]) -> Iterator[Demonstration]:
    """Yield the episodes whose actions are all vertical, for a model that cannot represent a tilt.

    Logs a warning for a dataset with tilted episodes, and raises `InputError` for one that has no others.
    """
    for path in paths:
        episode_count = tilted_count = 0
        for demonstration in read_demonstrations(path):
            episode_count += 1
            if compute_tilt(demonstration.actions.approach).max() > VERTICAL_TOLERANCE:
                tilted_count += 1
            else:
                yield demonstration
        message = (
            f"{path}: {tilted_count} of {episode_count} episodes have tilted actions, "
            "which this agent cannot learn"
        )
        if tilted_count == episode_count:
            raise InputError(f"{message}: collect with --max-tilt 0")
        if tilted_count:
            logging.getLogger("pushgrasp").warning("%s; they are excluded", message)


def select_recorded_steps(steps: Sequence[StepRecord]) -> list[StepRecord]:
    """Return the `steps` that have a row in a dataset."""
    return [record for record in steps if record.observation and record.step.action.primitive != "wait"]


def _decode_episode(arrays: dict[str, np.ndarray], workspace: Workspace, cell: Cell | None) -> Demonstration:
    action_rows = arrays["action"].astype(float)
    primitive, position = action_rows[:, 0], action_rows[:, 1:4]
    opening, approach = (
        np.array(arrays.get(name, DEFAULT_ROWS[name]), float) for name in ("opening", "approach")
    )
    if not np.isin(primitive, range(len(PRIMITIVES))).all():
        raise InputError(f"the first column of data/action must be an index into {PRIMITIVES}")
    if not workspace.contains(position[:, :2], margin=-PUSH_LENGTH).all():
        raise InputError(f"an action lies outside {workspace}: give meters, and the attribute `workspace`")
    norm = np.linalg.norm(approach, axis=-1, keepdims=True)
    if (np.abs(norm - 1) > 0.01).any() or (compute_tilt(approach) > MAX_TILT + 1e-3).any():
        raise InputError(f"data/approach must hold unit vectors within {MAX_TILT:g}° of (0, 0, -1)")
    opening = np.where((primitive == PUSH) | (opening > 0), opening, np.nan)
    actions = ActionBatch(
        primitive.astype(int),
        position,
        action_rows[:, 4],
        action_rows[:, [5, 6, 3]],
        opening,
        approach / norm,
    )
    heightmaps = zip(arrays["height"], arrays["color"], arrays["target"], strict=True)
    observations = [Observation(workspace, *layers) for layers in heightmaps]
    taken_counts = np.broadcast_to(arrays.get("taken_count", DEFAULT_ROWS["taken_count"]), len(actions))
    return Demonstration(observations, actions, bool(arrays["success"][-1]), taken_counts, cell)
