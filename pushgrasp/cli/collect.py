"""`pushgrasp collect`."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from pushgrasp.training.diffusion.collection_config import CollectionConfig


@dataclass(frozen=True, kw_only=True)
class Options(CollectionConfig):
    out: Path = field()
    """The dataset directory. It must be new or empty, unless resuming."""
    episodes: int | None = None
    """The total number of episodes; 1,000 by default."""
    resume: bool = False
    """Continue the collection in --out with its stored settings. --episodes sets a new total."""
    workers: int | None = None
    """The number of processes; one per core by default."""
    ray: str | None = None
    """The address of a Ray cluster to run on. A --checkpoint must have the same path on its nodes."""


def run(options: Options) -> None:
    from pushgrasp.training.diffusion.collect import collect_dataset

    episode_count = collect_dataset(
        options.out, options, options.episodes, options.workers, options.resume, options.ray
    )
    directory = shlex.quote(str(options.out))
    print(f"{episode_count} episodes. Next: pushgrasp train --agent diffusion --data {directory} --out DIR")
