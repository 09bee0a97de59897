"""`pushgrasp reproduce`."""

from dataclasses import dataclass, field
from pathlib import Path

from pushgrasp.training.reproduction.settings import ReproductionSettings


@dataclass(frozen=True, kw_only=True)
class Options(ReproductionSettings):
    out: Path = field()
    """The output directory for the runs and the report. An unfinished reproduction in it is resumed."""


def run(options: Options) -> None:
    """Train and test the methods, and print the tables and the paths of the files."""
    from pushgrasp.evaluation.formatting import format_markdown_table
    from pushgrasp.training.reproduction.report import CSV_FILE, LATEX_FILE, format_tables
    from pushgrasp.training.reproduction.reproduce import reproduce
    from pushgrasp.viz.viewer import PAGE_FILE

    for caption, table in format_tables(reproduce(options.out, options)).items():
        print(caption, format_markdown_table(table), sep="\n\n", end="\n\n")
    print(f"The tables: {options.out / LATEX_FILE} and {options.out / CSV_FILE}")
    print(f"With the training figure and the deviations from the paper: {options.out / PAGE_FILE}")
