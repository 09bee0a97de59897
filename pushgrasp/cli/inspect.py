"""`pushgrasp inspect`."""

from dataclasses import dataclass, field
from pathlib import Path

from pushgrasp.evaluation.inspection.settings import Inspection


@dataclass(frozen=True, kw_only=True)
class Options(Inspection):
    out: Path = field()
    """The output directory for index.html."""
    png: bool = False
    """Also write a PNG figure of each step."""


def run(options: Options) -> None:
    """Record the episodes, write the viewer and print each outcome."""
    from pushgrasp.evaluation.inspection.episodes import inspect
    from pushgrasp.storage.results import check_output_conflicts
    from pushgrasp.viz.viewer import PAGE_FILE

    check_output_conflicts(options.out, PAGE_FILE)
    result = inspect(options)
    page = result.save(options.out, options.png)
    for recordings in result.episodes:
        for recording in recordings:
            print(recording.summary)
    print(f"Open {page}")
