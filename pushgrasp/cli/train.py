"""`pushgrasp train`."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from pushgrasp.training.settings import SEARCH_AGENT, Settings


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    out: Path = field()
    """The run directory. It must be new or empty, unless resuming."""
    resume: bool = False
    """Continue the run in --out with its stored settings. --minutes or --steps set a new total."""
    seeds: tuple[int, ...] = ()
    """Train one run for each seed, in --out/seed-N. plot, evaluate and compare take them as one method."""


def run(options: Options) -> None:
    from pushgrasp.storage.run import read_settings
    from pushgrasp.storage.seeds import get_seed_directory, read_seeds
    from pushgrasp.training.train import train

    directory = shlex.quote(str(options.out))
    network, reward = (
        "" if value is None else f" --{name} {shlex.quote(value)}"
        for name, value in (("network", options.network), ("reward", options.reward))
    )
    if train(options.out, options, options.resume, options.seeds):
        seeds = read_seeds(options.out)
        run_directory = get_seed_directory(options.out, seeds[0]) if seeds else options.out
        is_search = read_settings(run_directory)["chosen"]["agent"] == SEARCH_AGENT
        option = "--search" if is_search else "--checkpoint"
        print(f"Trained. Next: pushgrasp evaluate {option} {directory}{network} --out {directory}/evaluation")
    else:
        print(
            f"Stopped and saved. Continue with: pushgrasp train --out {directory} --resume{network}{reward}"
        )
