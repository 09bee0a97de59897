"""`pushgrasp plot`."""

from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(frozen=True, kw_only=True)
class Options:
    runs: tyro.conf.Positional[tuple[Path, ...]]
    """One or more output directories of `train`. The runs of `train --seeds` are one method."""
    out: Path
    """The output directory for curves.png, curves.pdf and curves.csv."""
    names: tuple[str, ...] = ()
    """A method name for each directory. Directories with equal names are pooled as training seeds."""
    window: int | None = None
    """The number of simulated actions that each point averages; about a tenth of the shortest method by
    default."""


def run(options: Options) -> None:
    """Plot the runs' training curves, and print the caption and the paths of the files."""
    from pushgrasp.evaluation.curves import CSV_FILE, PDF_FILE, PNG_FILE, plot

    print(plot(options.runs, options.out, options.names, options.window)["caption"])
    print(f"The figure: {options.out / PNG_FILE} and {options.out / PDF_FILE}")
    print(f"Its points: {options.out / CSV_FILE}")
