"""The examples of docs/extending.md, run from a directory outside the package, and their error cases."""

import inspect
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

import pushgrasp
from pushgrasp.cli.main import main

DOCUMENT = (Path(__file__).parents[1] / "docs" / "extending.md").read_text()
_, AGENT_SOURCE, BACKEND_SOURCE, *SNIPPETS = re.findall(r"```python\n(.*?)```", DOCUMENT, re.S)
(COMMAND,) = re.findall(r"```sh\n(.*?)```", DOCUMENT, re.S)


@pytest.fixture(autouse=True)
def user_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_agent.py").write_text(AGENT_SOURCE)
    Path("my_backend.py").write_text(BACKEND_SOURCE)
    yield
    for module in ("my_agent", "my_backend"):
        sys.modules.pop(module, None)


@pytest.mark.slow
def test_custom_agent_and_backend_work_with_workers_results_and_pages():
    assert main(shlex.split(COMMAND.replace("\\\n", ""))[1:]) == 0
    results = json.loads(Path("runs/mine/results.json").read_text())
    assert results["settings"]["backend"] == "my_backend:CoarseDepth"
    assert results["suites"]["loose"]["success_rate"] > results["suites"]["tight"]["success_rate"]
    assert {action["yaw"] for episode in results["episodes"] for action in episode["actions"]} == {0}
    for page in ("index.html", "episodes/episode-000011.html"):
        assert "my_agent:GraspTheMiddle" in Path("runs/mine", page).read_text()


def test_snippets_run(capsys):
    sys.path.append(str(Path.cwd()))
    assert SNIPPETS
    for snippet in SNIPPETS:
        exec(snippet, {})
    assert float(capsys.readouterr().out) > 0


def test_agent_annotations_may_name_unimported_types():
    function = "def make(gripper: Unimported):\n    return GraspTheMiddle(gripper)\n"
    Path("my_agent.py").write_text(f"{AGENT_SOURCE}\n{function}")
    assert type(pushgrasp.load_policy(agent="my_agent:make")).__name__ == "GraspTheMiddle"


def test_every_public_name_has_a_signature():
    for name in pushgrasp.__all__:
        if not name.endswith("Error"):
            assert str(inspect.signature(getattr(pushgrasp, name))).startswith("(")


@pytest.mark.parametrize(("decoding", "expected"), [("hard", []), ("filter", ["wait"])])
def test_rules_apply_to_an_agent_without_a_shield_parameter(decoding, expected):
    rules = {"spec": "always(z >= 0.02)", "decoding": decoding}
    setup = pushgrasp.Setup(suite="loose", agent="my_agent:GraspTheMiddle", masks="exact", **rules)
    with pushgrasp.Runner(setup) as runner:
        record = runner.create_record(runner.episode(runner.cases[0], 0))
    assert [action["primitive"] for action in record["actions"]] == expected
    assert record["spec"]["satisfied"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "my_agnet:A"}, "No module named 'my_agnet'"),
        ({"agent": "my_agent:Grasp"}, "no attribute 'Grasp'"),
        ({"agent": "./my_agent.py:GraspTheMiddle"}, "must be module:Name"),
        ({"agent": "my_agent:pushgrasp.Policy"}, "abstract"),
        ({"agent": "pathlib:Path"}, "must return a pushgrasp.Policy"),
        ({"agent": "my_agent:GraspTheMiddle", "checkpoint": "a.pt"}, "no parameter `checkpoint`"),
    ],
)
def test_invalid_agent_name_is_reported(options, message):
    with pytest.raises(pushgrasp.InputError, match=message):
        pushgrasp.load_policy(**options)
