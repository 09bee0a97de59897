"""Play the same episodes with the UR5 and with other arms, in a workspace that small arms cover too."""

import json
import time
from pathlib import Path

from entry_point import run_script
from results import load_or_evaluate

from pushgrasp import Evaluation, Runner
from pushgrasp.evaluation.formatting import format_markdown_table, format_summary
from pushgrasp.storage.results import write_result

TIMED_EPISODE_COUNT = 12
CELL_TEMPLATE = """version = 1
arm = {arm}
gripper = "rg2-110"
discard = [0.15, -0.45]
workspace = {{ x = [0.255, 0.605], y = [-0.2, 0.2] }}
camera = [
    {{ eye = [0.43, 0, 1.3], look_at = [0.43, 0, 0], focal = 1280 }},
    {{ eye = [1.03, 0, 0.6], look_at = [0.43, 0, 0], focal = 920 }},
]
"""


def measure_action_time(settings: Evaluation) -> float:
    """Return the processor seconds of an action, including its observation and decision."""
    with Runner(settings) as runner:
        (case,) = runner.cases
        runner.episode(case, 0, detailed=0)
        start_time = time.process_time()
        episodes = [runner.episode(case, seed, detailed=0) for seed in range(TIMED_EPISODE_COUNT)]
        return (time.process_time() - start_time) / sum(len(episode.step_records) for episode in episodes)


def main(
    models: list[Path],
    /,
    out: Path,
    objects: Path | None = None,
    flange: str = "attachment_site",
    rounds: int = 200,
) -> None:
    """Write OUT/arms.md. Evaluations that are complete in OUT are reused.

    Args:
        models: The MJCF or URDF file of each arm.
        out: The output directory.
        objects: A directory of object files that replace the generated objects of the suite heap.
        flange: The site or link that carries the gripper, in every model.
        rounds: The number of episodes for each arm and suite.
    """
    arms = {"ur5": '"ur5"'} | {
        path.stem: f"{{ model = {json.dumps(str(path.resolve()))}, flange = {json.dumps(flange)} }}"
        for path in models
    }
    rows = []
    for name, arm in arms.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        (cell := out / name / "cell.toml").write_text(CELL_TEMPLATE.format(arm=arm))
        for suite, suite_objects in (("packed", None), ("heap", objects)):
            settings = Evaluation(
                suite=(suite,), objects=suite_objects, cell=cell, masks="truth", rounds=rounds
            )
            summary = format_summary(load_or_evaluate(settings, out / name / suite))
            rows.append(
                {"arm": name, "suite": suite}
                | {key: summary[key] for key in ("episodes", "success", "actions")}
                | {"ms an action": f"{1000 * measure_action_time(settings):.0f}"}
            )
    write_result(out, {"arms.md": (table := format_markdown_table(rows))})
    print(table)


if __name__ == "__main__":
    run_script(main)
