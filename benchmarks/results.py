"""Reproduce the tables of docs/results.md. Runs and evaluations that are complete in OUT are reused."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import tyro

from pushgrasp import Evaluation, Settings, compare, evaluate, train
from pushgrasp.agents.affordance.model import AgentModel
from pushgrasp.agents.registry import find_weights
from pushgrasp.agents.steering import Steering
from pushgrasp.evaluation.comparison.tables import format_comparison_rows
from pushgrasp.evaluation.formatting import format_markdown_table, format_summary
from pushgrasp.storage.results import write_result

CONFIGS = Path(__file__).resolve().parent.parent / "examples" / "configs"
SEEDS = range(3)
Part = Literal["everyday", "blocks", "baselines", "agents", "ablations", "learners", "minute"]
Options = dict[str, Any]


@dataclass(frozen=True)
class TableSpec:
    """The evaluations of one table: every method runs on every suite."""

    suites: dict[str, Evaluation]
    rows: dict[str, list[Options]]
    """For each method, the options of `evaluate` for each of its policies."""
    paired: bool = False
    """Whether each method is tested against the first."""


def create_block_suites(data: Path, rounds: int, generated_count: int, *names: str) -> dict[str, Evaluation]:
    """Return the block suites in `names`, or all of them if `names` is empty.

    Each fixed scene has `rounds` episodes, and each generated suite has `generated_count`.
    """

    def create_file_suite(pattern: str, **options: Any) -> Evaluation:
        paths = tuple(sorted(data.glob(pattern)))
        if not paths:
            raise SystemExit(f"no file in {data} matches {pattern}")
        return Evaluation(scenes=paths, rounds=rounds, **options)

    suites = {
        **{name: Evaluation(suite=(name,), rounds=rounds) for name in ("loose", "tight", "occluded")},
        "GTI tight": create_file_suite("gti/coordination-*.txt", max_actions=5),
        "GTI occluded": create_file_suite("gti/exploration-*.txt"),
        "packed": Evaluation(suite=("packed",), rounds=generated_count),
        # The piles of seed 0 were inspected during development, so they are not a test set.
        "pile": Evaluation(suite=("pile",), rounds=generated_count, seed=1),
        "VPG clearing": replace(
            create_file_suite("vpg/test-*.txt", task="clear"), rounds=max(rounds // 4, 1)
        ),
    }
    return {name: suites[name] for name in names or suites}


def create_ycb_suite(
    data: Path, suite: str, episodes: int, cell: str = "table", **options: Any
) -> Evaluation:
    """Return `episodes` episodes of `suite` with the YCB objects in `data`, and ground-truth masks."""
    objects = data / "ycb"
    return Evaluation(suite=(suite,), objects=objects, cell=cell, masks="truth", rounds=episodes, **options)


def create_clutter_suites(
    data: Path, heap_count: int, buried_count: int, bin_count: int
) -> dict[str, Evaluation]:
    """Return the three YCB clutter suites, with the specified numbers of episodes."""
    return {
        "heap": create_ycb_suite(data, "heap", heap_count),
        "buried": create_ycb_suite(data, "buried", buried_count),
        "heap, in the bin": create_ycb_suite(data, "heap", bin_count, "bin"),
    }


def ensure_trained(run: Path, settings: Settings) -> Path:
    """Start or resume the training run in the directory `run`, and return `run` once it is complete."""
    if not train(run, settings, resume=(run / "settings.json").exists()):
        raise SystemExit(f"the training run {run} was interrupted; repeat this command to resume it")
    return run


def save_without_dqac(checkpoint: Path | None, path: Path) -> Path:
    """Write `checkpoint` to `path` with the selector that takes the largest value, and return `path`."""
    if not path.exists():
        model = AgentModel.load(find_weights(checkpoint, None))
        model.config, model.dqac = replace(model.config, selector="larger"), None
        model.save(path, {})
    return path


def create_everyday_table(data: Path, run_directory: Path) -> TableSpec:
    one_camera = {"cell": "one-camera", "noise": True}
    suites = {
        **{name: create_ycb_suite(data, name, 200) for name in ("lone", "standing")},
        # With those of `tote`, 640 heaps give the 1,000 grasps over which the calibration is measured.
        **create_clutter_suites(data, 640, 200, 100),
        "the same, tilted": create_ycb_suite(data, "heap", 200, "bin", max_tilt=45.0),
        **{name: create_ycb_suite(data, name, 200, "tote") for name in ("tote", "tote-alone")},
        "tote-alone, with no tilt": create_ycb_suite(data, "tote-alone", 40, "tote", max_tilt=0.0),
        "heap, one noisy camera": create_ycb_suite(data, "heap", 100, **one_camera),
    }
    return TableSpec(suites, {"dqac": [{}]})


def create_blocks_table(data: Path, run_directory: Path) -> TableSpec:
    noisy = Evaluation(masks="truth", rounds=10, cell="one-camera", noise=True)
    suites = {**create_block_suites(data, 15, 300), "tight, one noisy camera": noisy}
    for name in ("GTI tight", "GTI occluded", "pile"):
        suites[f"{name}, in PyBullet"] = replace(suites[name], backend="pybullet")
    return TableSpec(suites, {"dqac": [{}]})


def create_baselines_table(data: Path, run_directory: Path) -> TableSpec:
    rows = {name: [{"agent": name}] for name in ("dqac", "scripted", "planner")}
    rows["largest value"] = [{"checkpoint": save_without_dqac(None, run_directory / "largest.safetensors")}]
    suites = create_clutter_suites(data, 200, 200, 100) | {
        "tote": create_ycb_suite(data, "tote", 200, "tote")
    }
    return TableSpec(suites, rows, paired=True)


def create_agents_table(data: Path, run_directory: Path) -> TableSpec:
    suites = create_block_suites(data, 6, 0, "tight", "occluded", "GTI tight")
    rows = {
        "default": {},
        "no foresight": {"foresight": False},
        "search: tallest": {"search": "tallest"},
        "same colour": {"same_colour": True, "masks": "truth"},
        "diffusion": {"agent": "diffusion"},
        "diffusion, ranked": {"agent": "diffusion", "steering": Steering(ranked=True)},
        **{name: {"agent": name} for name in ("decision-diffuser", "planner", "scripted")},
    }
    suites["YCB heap"] = create_ycb_suite(data, "heap", 100)
    suites["YCB tote"] = create_ycb_suite(data, "tote", 40, "tote")
    return TableSpec(suites, {name: [options] for name, options in rows.items()})


def create_ablations_table(data: Path, run_directory: Path) -> TableSpec:
    def train_seeds(name: str, *ablate: Any) -> list[Path]:
        settings = Settings(config=CONFIGS / "ablation.toml", ablate=ablate)
        return [
            ensure_trained(run_directory / f"{name} {seed}", replace(settings, seed=seed)) for seed in SEEDS
        ]

    full_runs = train_seeds("whole")
    rows = {
        "whole": full_runs,
        "largest value, no DQAC": [
            save_without_dqac(run, run.with_suffix(".safetensors")) for run in full_runs
        ],
        "plain ResNet blocks": train_seeds("plain-blocks", "plain-blocks", "no-residual-scalars"),
    }
    options = {name: [{"checkpoint": path} for path in paths] for name, paths in rows.items()}
    return TableSpec(create_clutter_suites(data, 60, 10, 30), options, paired=True)


def create_learners_table(data: Path, run_directory: Path) -> TableSpec:
    """Compare the learners without foresight, which would mask the differences between their maps."""
    rows, settings = {}, Settings(config=CONFIGS / "blocks.toml", steps=2000, workers=1)
    for name in ("dqac", "vpg", "git", "grasp-only"):
        run = ensure_trained(run_directory / f"blocks {name}", replace(settings, agent=name))
        rows[f"{name}, from scratch"] = [{"checkpoint": run, "foresight": False}]
    return TableSpec(create_block_suites(data, 5, 40, "tight", "GTI tight", "packed"), rows)


def create_minute_table(data: Path, run_directory: Path) -> TableSpec:
    """Evaluate one-minute training runs, which require two otherwise idle cores."""
    settings, rows = Settings(config=CONFIGS / "minute.toml"), {}
    for seed in SEEDS:
        run = ensure_trained(run_directory / f"minute {seed}", replace(settings, seed=seed))
        rows[f"seed {seed}"] = [{"checkpoint": run, "foresight": False}]
    return TableSpec(create_block_suites(data, 12, 0, "GTI tight"), rows)


PARTS: dict[Part, Callable[[Path, Path], TableSpec]] = {
    "everyday": create_everyday_table,
    "blocks": create_blocks_table,
    "baselines": create_baselines_table,
    "agents": create_agents_table,
    "ablations": create_ablations_table,
    "learners": create_learners_table,
    "minute": create_minute_table,
}


def load_or_evaluate(settings: Evaluation, out: Path) -> dict[str, Any]:
    """Return the summary of `settings`, evaluating it unless `out` has a complete result of equal length."""
    assert settings.rounds is not None, "rounds must be explicit, to compare it with the stored count"
    path = out / "results.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    if not results.get("complete") or results["settings"]["rounds"] != settings.rounds:
        results = evaluate(settings, out, progress=True)
    (summary,) = results["suites"].values()
    # Timings require an idle machine, so only `pushgrasp bench` reports them.
    return {name: value for name, value in summary.items() if name != "decision_ms"}


def evaluate_table(table: TableSpec, out: Path) -> str:
    """Run the evaluations of `table` in `out`, and return it as Markdown.

    A single method gets every metric. Several get the success rate, its interval and the mean action count.
    """
    summaries, comparison_rows = {name: {} for name in table.rows}, []
    for suite, settings in table.suites.items():
        names_by_directory = {}
        for name, policies in table.rows.items():
            for index, options in enumerate(policies):
                names_by_directory[directory := out / name / str(index) / suite] = name
                summaries[name][suite] = load_or_evaluate(replace(settings, **options), directory)
        if table.paired:
            comparison_rows += [
                {**row, "suite": suite}
                for row in compare([*names_by_directory], names=[*names_by_directory.values()])["rows"]
            ]
    if comparison_rows:
        return format_markdown_table(format_comparison_rows(comparison_rows))
    first, *others = summaries.values()
    if not others:
        return format_markdown_table(
            [{"suite": suite, **format_summary(summary)} for suite, summary in first.items()]
        )

    def format_entry(summary: dict[str, Any]) -> str:
        low, high = (round(100 * bound) for bound in summary["success_interval"])
        return f"{100 * summary['success_rate']:.1f} ({low}–{high}), {summary['mean_actions']:.2f}"

    rows = [
        {"": name, **{suite: format_entry(row[suite]) for suite in row}} for name, row in summaries.items()
    ]
    episodes = {"": "episodes", **{suite: str(first[suite]["episodes"]) for suite in first}}
    return format_markdown_table([*rows, episodes])


def main(data: Path, out: Path, parts: tuple[Part, ...] = get_args(Part), only: tuple[str, ...] = ()) -> None:
    """Write OUT/results.md.

    Args:
        data: A directory with the published scenes and objects, in gti/, vpg/ and ycb/.
        out: The output directory, which also stores the training runs and evaluations.
        parts: The tables to produce.
        only: The names of the suites to evaluate. The default is all of them.
    """
    (run_directory := out / "runs").mkdir(parents=True, exist_ok=True)
    sections = []
    for part in parts:
        table = PARTS[part](data, run_directory)
        if suites := {name: suite for name, suite in table.suites.items() if name in only or not only}:
            markdown = evaluate_table(replace(table, suites=suites), out / "played")
            sections.append(f"## {part.capitalize()}\n\n{markdown}\n")
    write_result(out, {"results.md": "\n".join(sections)})


if __name__ == "__main__":
    tyro.cli(main)
