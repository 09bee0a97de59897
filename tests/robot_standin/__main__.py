"""`python -m robot_standin [EPISODES [AGENT]]`, in tests/, runs `pick` on heaps through the stand-ins."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

from robot_standin import StandIn, run_pick

if __name__ == "__main__":
    episode_count, agent = int([*sys.argv, 10][1]), [*sys.argv[2:], "dqac"][0]
    rows = []
    with contextlib.closing(StandIn()) as standin:
        for seed in range(episode_count):
            with (
                tempfile.TemporaryDirectory() as directory,
                standin.serve_cell(Path(directory), suite="heap", seed=seed) as cell_path,
            ):
                is_picked = run_pick(cell_path, "--yes", agent=agent) == 0
                is_discarded = is_picked and standin.call("get_status")["is_target_discarded"]
                record = json.loads((Path(directory) / "out" / "episode.json").read_text())
                rows.append((is_picked, is_discarded, record["counted_actions"]))
    picked_count, discarded_count, action_count = map(sum, zip(*rows, strict=True))
    print(
        f"{picked_count} of {episode_count} picked, {discarded_count} at the discard position; "
        f"{action_count / episode_count:.2f} actions"
    )
