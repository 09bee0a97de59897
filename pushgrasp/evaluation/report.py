"""The report of an evaluation: metrics, charts, failure reasons and links to the replays."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pushgrasp.core.cell import PAPER, Cell
from pushgrasp.core.pose import compute_tilt
from pushgrasp.evaluation.failures import FAILURE_REASONS
from pushgrasp.evaluation.formatting import format_failure_rows, format_object_counts, format_summary
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.evaluation.replays import has_rule_violation, needs_replay
from pushgrasp.evaluation.runner import MAX_ROUNDS
from pushgrasp.storage.atomic import compute_checksum, write_atomically, write_json
from pushgrasp.viz.areas import AREA_OPACITY, compute_areas
from pushgrasp.viz.legend import create_area_entries
from pushgrasp.viz.viewer import PAGE_FILE, render_page

if TYPE_CHECKING:
    from pushgrasp.safety.specification import Specification

FORMAT_VERSION = 1
RESULTS_FILE, EPISODES_DIRECTORY = "results.json", "episodes"
SEED_RESULTS_KEY = "training_seeds"
"""The key that replaces "episodes" in the results of several training seeds."""
_MAX_HISTOGRAM_BINS = 5
"""Successful episodes are binned by their action count."""
_MAX_PATHS_PER_COLOR = 200
"""The limit of executed paths in the plot of the rules."""

Record = Mapping[str, Any]


def get_episode_path(index: int, extension: str = "html") -> str:
    """Return the relative path of the replay ("html") or the animation ("gif") of episode `index`."""
    return f"{EPISODES_DIRECTORY}/episode-{index:06}.{extension}"


class ReportWriter:
    """Writes each episode's files on arrival, which bounds memory, and finally the results and the page."""

    def __init__(
        self, directory: Path, agent: str, cell: Cell = PAPER, spec: Specification | None = None
    ) -> None:
        self._directory, self._agent, self._cell, self._spec = directory, agent, cell, spec
        self._links: dict[int, dict[str, str]] = defaultdict(dict)

    def add_episode_files(self, index: int, files: Mapping[str, bytes]) -> None:
        """Write the `files` of episode `index`, whose keys are the extensions "html" and "gif"."""
        for extension, content in files.items():
            self._links[index][extension] = get_episode_path(index, extension)
            write_atomically(self._directory / self._links[index][extension], content)

    def write_results(self, results: Record, indices: Sequence[int]) -> None:
        """Write results.json and index.html. `indices` are the job indices of the episodes in `results`."""
        write_json(self._directory / RESULTS_FILE, results)
        episodes = [
            {**record, **self._links[index], "round": record["seed"] % MAX_ROUNDS, "tags": _get_tags(record)}
            for index, record in zip(indices, results["episodes"], strict=True)
        ]
        failures = [episode for episode in episodes if needs_replay(episode)]
        rows = [{"suite": suite, **format_summary(summary)} for suite, summary in results["suites"].items()]
        object_episodes = [episode for episode in episodes if episode.get("object")]
        page = render_page(
            "report.html",
            agent=self._agent,
            cell=self._cell,
            results=results,
            results_checksum=compute_checksum(self._directory / RESULTS_FILE),
            rows=rows,
            columns=list(dict.fromkeys(title for row in rows for title in row)),
            failure_rows=format_failure_rows(results["suites"]),
            failure_descriptions=FAILURE_REASONS,
            object_counts=format_object_counts(results["suites"]),
            failures=failures,
            compute_tilt=compute_tilt,
            scene_counts=Counter(episode["scene"] for episode in failures),
            target_counts=Counter(episode["object"] for episode in failures if episode.get("object")),
            tag_counts=Counter(tag for episode in failures for tag in episode["tags"]).most_common(),
            videos=[episode for episode in episodes if "gif" in episode],
            scene_chart=_build_chart(episodes, "scene"),
            object_chart=_build_chart(object_episodes, "object", sort_by_success=True),
            rules=self._spec and _build_rule_plot(self._spec, self._cell, episodes),
        )
        write_atomically(self._directory / PAGE_FILE, page)


def _get_tags(record: Record) -> list[str]:
    return [record["failure_reason"] or record["outcome"], *["rule broken"] * has_rule_violation(record)]


def _format_svg_path(points: Any) -> str:
    """Format world `points` as SVG path data, in millimeters with y pointing down."""
    return "M" + " L".join(f"{1000 * point[0]:.0f} {-1000 * point[1]:.0f}" for point in points)


def _build_rule_plot(spec: Specification, cell: Cell, episodes: Sequence[Record]) -> dict[str, Any]:
    """Return the template values for the rules, their areas, and the executed paths of the first episodes."""
    paths: dict[bool, list[Any]] = {False: [], True: []}
    for episode in episodes:
        paths[has_rule_violation(episode)] += filter(None, episode["paths"])
    (x_min, x_max), (y_min, y_max) = cell.workspace.x, cell.workspace.y
    areas = compute_areas(cell, spec)
    return {
        "text": spec.text.strip(),
        "violation_count": sum(map(has_rule_violation, episodes)),
        "view_box": [round(1000 * value) for value in (x_min, -y_max, x_max - x_min, y_max - y_min)],
        "areas": [(area, " ".join(map(_format_svg_path, area.rings))) for area in areas],
        "area_opacity": AREA_OPACITY,
        "legend": create_area_entries(areas),
        "paths": {
            is_violation: " ".join(map(_format_svg_path, group[:_MAX_PATHS_PER_COLOR]))
            for is_violation, group in paths.items()
        },
        "lowest_points": {
            is_violation: " ".join(
                _format_svg_path([min(path, key=lambda point: point[2])] * 2)
                for path in group[:_MAX_PATHS_PER_COLOR]
            )
            for is_violation, group in paths.items()
        },
        "max_path_count": _MAX_PATHS_PER_COLOR,
    }


def _build_chart(episodes: Sequence[Record], key: str, sort_by_success: bool = False) -> dict[str, Any]:
    """Return the success rate and the action-count histogram for each value of `episode[key]`."""
    groups = defaultdict(list)
    for episode in episodes:
        groups[episode["suite"], episode[key]].append(episode)
    max_count = max((len(episode["actions"]) for episode in episodes if episode["success"]), default=0)
    bin_width = max(-(-max_count // _MAX_HISTOGRAM_BINS), 1)
    bins = [
        range(start, min(start + bin_width, max_count + 1)) for start in range(1, max_count + 1, bin_width)
    ]
    show_suite, rows = key != "scene" and len({suite for suite, _ in groups}) > 1, []
    for (suite, name), group in groups.items():
        histogram = Counter(len(episode["actions"]) for episode in group if episode["success"])
        counts = [sum(histogram[action_count] for action_count in bin_range) for bin_range in bins]
        label = f"{name} ({suite})" if show_suite else name
        rows.append({"name": label, **summarise(group), "counts": counts, "failed": len(group) - sum(counts)})
    if sort_by_success:
        rows.sort(key=lambda row: (row["success_rate"], -row["mean_actions"]))
    labels = [f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else str(counts[0]) for counts in bins]
    return {"rows": rows, "bin_labels": labels}
