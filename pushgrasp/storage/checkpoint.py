"""A run's checkpoint: the learner's state, and the weights that are exported from it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from pushgrasp.core.errors import InputError
from pushgrasp.core.interrupts import defer_signals
from pushgrasp.storage.atomic import compute_checksum, write_json
from pushgrasp.storage.migrations import migrate_replay_directories
from pushgrasp.storage.weights import WEIGHTS_FILE, Tensors, load_tensors, read_description, save_tensors

STATE_FILE, STATE_KIND = "state.safetensors", "training state"
REPLAY_DIRECTORY = "replay"
"""The subdirectory of a run that holds one directory per replay buffer."""
_EXPORT_RECORD_FILE = ".published.json"
"""Holds the checksum of the weights that the run last exported, and the training time of their state."""


class Resumable(Protocol):
    """A learner whose state can be saved and restored."""

    @property
    def steps(self) -> int:
        """The number of completed steps, which `--steps` limits."""

    def get_state(self) -> tuple[Tensors, dict[str, Any]]:
        """Return the tensors and JSON values that `restore_state` needs."""

    def restore_state(self, tensors: Tensors, values: dict[str, Any]) -> None:
        """Load the tensors and JSON values of a saved state."""

    def export_weights(self, provenance: dict[str, Any]) -> None:
        """Write the weights that `load_policy` reads, with `provenance` in their description.

        This is called after the state has been stored.
        """


def save_checkpoint(directory: Path, learner: Resumable, seconds: float, settings: Mapping[str, Any]) -> None:
    """Store the state of `learner` after `seconds` of training, and then export its weights."""
    with defer_signals():
        tensors, values = learner.get_state()
        save_tensors(directory / STATE_FILE, STATE_KIND, tensors, {"trainer": values, "seconds": seconds})
        learner.export_weights({"steps": learner.steps, "seconds": round(seconds), "settings": settings})
        if (directory / WEIGHTS_FILE).exists():
            export_record = {
                "version": 1,
                "sha256": compute_checksum(directory / WEIGHTS_FILE),
                "seconds": seconds,
            }
            write_json(directory / _EXPORT_RECORD_FILE, export_record)


def restore_checkpoint(directory: Path, learner: Resumable) -> float:
    """Load the state in `directory`, if there is one, into `learner`. Return the seconds trained so far."""
    if not (directory / STATE_FILE).exists():
        return 0.0
    tensors, description = load_tensors(directory / STATE_FILE, STATE_KIND)
    migrate_replay_directories(directory / REPLAY_DIRECTORY)
    learner.restore_state(tensors, description["trainer"])
    return float(description["seconds"])


def has_final_weights(directory: Path, minutes: float | None, steps: int | None) -> bool:
    """Return whether `directory` has weights that were trained for `minutes` or for `steps`."""
    if not (directory / WEIGHTS_FILE).is_file():
        return False
    description = read_description(directory / WEIGHTS_FILE)
    # The description has whole seconds.
    is_time_spent = minutes is not None and description.get("seconds", 0) >= round(60 * minutes)
    return is_time_spent or (steps is not None and description.get("steps", 0) >= steps)


def check_resumable(directory: Path) -> None:
    """Raise `InputError` if resuming `directory` would replace weights that did not come from its state."""
    weights_path = directory / WEIGHTS_FILE
    if not weights_path.exists():
        return
    remedy = f"To continue training from those weights, give --init {directory} and a new --out"
    if not (directory / STATE_FILE).exists():
        raise InputError(f"{directory} lacks {STATE_FILE}, so resuming would replace its weights. {remedy}")
    if not _is_exported_from(weights_path, read_description(directory / STATE_FILE)):
        raise InputError(
            f"{weights_path} is not the file that this run wrote, and resuming would replace it. {remedy}; "
            "to resume the run, move the file away"
        )


def _is_exported_from(weights_path: Path, state_description: Mapping[str, Any]) -> bool:
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        export_record = json.loads(weights_path.with_name(_EXPORT_RECORD_FILE).read_bytes())
        is_unchanged = export_record["sha256"] == compute_checksum(weights_path)
        if is_unchanged or export_record["seconds"] == state_description["seconds"]:
            return is_unchanged
    # This state has no export record: the run was killed before writing it, or has format version 1.
    with suppress(InputError):
        description = read_description(weights_path)
        expected = (state_description["trainer"].get("steps"), round(state_description["seconds"]))
        return (description.get("steps"), description.get("seconds")) == expected
    return False
