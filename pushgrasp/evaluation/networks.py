"""The assignment of the user's `--network` names to the checkpoints of one command."""

from collections.abc import Sequence
from pathlib import Path

from pushgrasp.agents.registry import find_weights
from pushgrasp.core.errors import InputError
from pushgrasp.storage.seeds import get_seed_directory, read_seeds
from pushgrasp.storage.weights import read_description


def assign_networks(checkpoints: Sequence[Path | None], names: Sequence[str]) -> list[str | None]:
    """Return, for each of `checkpoints`, the one of `names` that it records, or None."""
    if not names:
        return [None] * len(checkpoints)
    recorded_names = [None if path is None else _read_network_name(Path(path)) for path in checkpoints]
    for name in names:
        if name not in recorded_names:
            raise InputError(
                f"--network {name} trained none of the checkpoints, which record {recorded_names}"
            )
    return [name if name in names else None for name in recorded_names]


def _read_network_name(checkpoint: Path) -> str | None:
    if seeds := read_seeds(checkpoint):
        checkpoint = get_seed_directory(checkpoint, seeds[0])
    config = read_description(find_weights(checkpoint, None)).get("config")
    return config.get("custom_network") if isinstance(config, dict) else None
