"""A short form of the tutorial that compares the U-Net example with RGSA-Net."""

import csv
import re
import shlex
from pathlib import Path

import pytest

import pushgrasp
from pushgrasp.cli.main import main
from pushgrasp.core.parallel.local import LocalExecutor

REPOSITORY = Path(__file__).parents[2]
NETWORK = "examples.unet:UNet"
SHORT_CONFIG = """version = 2
workers = 1
[schedule]
batch_size = 4
validation_episodes = 1
surrogate_samples_per_action = 0
[scenes]
heap = 0
buried = 0
lone = 0
standing = 0
loaded_target = 0
"""


@pytest.mark.slow
def test_unet_trains_and_is_compared_with_rgsa_net(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(REPOSITORY)
    Path("short.toml").write_text(SHORT_CONFIG)
    script = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/tutorials/own-network.md").read_text(), re.S)[
        0
    ]
    script = re.sub(r"--seeds 0 1 2 --steps \d+", "--seeds 0 --steps 2 --config short.toml", script)
    commands = script.replace("--suite tight heap", "--suite packed --rounds 1").splitlines()
    assert main(shlex.split(commands[0])[1:]) == 0
    # A worker has now imported the network. The other commands save the seconds that one takes to start.
    monkeypatch.setattr(LocalExecutor, "run_job", lambda _self, _index, function, job: function(job))
    assert [main(shlex.split(command)[1:]) for command in commands[1:]] == [0] * 3
    rows = csv.DictReader(Path("runs/table/comparison.csv").read_text().splitlines())
    assert [row["method"] for row in rows] == ["unet", "rgsa"]

    checkpoints = {"checkpoint": Path("runs/rgsa/seed-0"), "compare": "runs/unet/seed-0"}
    settings = pushgrasp.Inspection(case="loose-1", masks="exact", network=NETWORK, **checkpoints)
    ((_, recording),) = pushgrasp.inspect(settings).episodes
    assert recording.recorded_steps[0].decision.maps.values.shape == (2, 16, 64, 64)
