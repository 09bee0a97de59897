"""`pushgrasp compare`."""

from dataclasses import dataclass
from pathlib import Path

import tyro


@dataclass(frozen=True, kw_only=True)
class Options:
    directories: tyro.conf.Positional[tuple[Path, ...]]
    """Two or more output directories of `evaluate`. Each is compared with the first. A directory of `train`
    is first evaluated into its subdirectory evaluation/."""
    out: Path
    """The output directory for index.html, comparison.csv and comparison.tex."""
    names: tuple[str, ...] = ()
    """A method name for each directory. Directories with equal names are pooled as training seeds."""
    suite: tuple[str, ...] = ()
    """For directories of `train`: the suites to evaluate. The default is tight."""
    rounds: int | None = None
    """For directories of `train`: the episodes per scene. The default is 30."""
    network: tuple[str, ...] = ()
    """For directories of `train`: the module:Name of each --network among them."""


def run(options: Options) -> None:
    """Compare the evaluations, write the files and print the table and the verdicts."""
    from pushgrasp.evaluation.comparison.compare import CSV_FILE, LATEX_FILE, compare
    from pushgrasp.evaluation.comparison.tables import format_caption, format_comparison_rows
    from pushgrasp.evaluation.formatting import format_markdown_table
    from pushgrasp.evaluation.settings import Evaluation
    from pushgrasp.evaluation.training_runs import evaluate_runs
    from pushgrasp.viz.viewer import PAGE_FILE

    settings = Evaluation(suite=options.suite, rounds=options.rounds)
    directories, names = evaluate_runs(options.directories, options.names, settings, options.network)
    comparison = compare(directories, options.out, names)
    print(format_markdown_table(format_comparison_rows(comparison["rows"])), end="\n\n")
    print(*comparison["verdicts"], sep="\n", end="\n\n")
    print(format_caption(comparison["rows"]), *comparison["notes"], sep="\n")
    print(f"The table: {options.out / LATEX_FILE} and {options.out / CSV_FILE}")
    print(f"With the {len(comparison['differing'])} episodes that differ: {options.out / PAGE_FILE}")
