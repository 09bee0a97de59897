"""Short forms of two tutorials, run from their own text. test_unet.py runs the third."""

import json
import re
import shlex
from pathlib import Path

import pytest

from pushgrasp.cli.main import main, parse_command
from pushgrasp.core.parallel.local import LocalExecutor

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _run_jobs_in_process(tmp_path, monkeypatch):
    """Work in `tmp_path`, and save the seconds that a worker takes to start. That allows only one worker."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LocalExecutor, "run_job", lambda _self, _index, function, job: function(job))


def read_code_blocks(tutorial, language):
    text = (REPOSITORY / "docs" / "tutorials" / f"{tutorial}.md").read_text("utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def run_commands(script):
    for command in script.replace(" evaluate ", " evaluate --workers 1 ").splitlines():
        assert main(shlex.split(command)[1:]) == 0, command


@pytest.mark.slow
def test_first_policy():
    script = read_code_blocks("first-policy", "sh").replace("--rounds 3", "--rounds 1 --max-actions 1")
    run_commands(
        script.replace("--config examples/", f"--steps 3 --workers 1 --config {REPOSITORY}/examples/")
    )
    for path in (
        "first-curves/curves.png",
        "first-comparison/comparison.tex",
        "first-maps/episode-1-step-1.png",
    ):
        assert Path("runs", path).stat().st_size


@pytest.mark.slow
def test_own_cell():
    Path("cell.toml").write_text(read_code_blocks("own-cell", "toml"))
    exec(read_code_blocks("own-cell", "python"), {})
    run_commands(read_code_blocks("own-cell", "sh").replace("--rounds 10", "--rounds 1"))
    (episode,) = json.loads(Path("runs/cell/results.json").read_text())["episodes"]
    assert episode["object"] in ("carton", "can", "bar")
    for command in read_code_blocks("own-cell", "console").splitlines():
        _, _, name, *arguments = shlex.split(command)
        assert parse_command(name, arguments)[1].cell == "cell.toml"
