import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import pushgrasp
from pushgrasp import Setup
from pushgrasp.cli.main import parse_command
from pushgrasp.evaluation.commands import build_inspect_command, serialize_setup

NON_DEFAULT_SETTINGS = {
    "objects": Path("my things"),
    "object_unit": "mm",
    "same_colour": True,
    "task": "clear",
    "max_actions": 7,
    "seed": 3,
    "agent": "mine:Agent",
    "checkpoint": Path("-run; $(x)"),
    "network": "my_networks:UNet",
    "search": "tallest",
    "foresight": False,
    "cell": "bin",
    "gripper": "panda",
    "max_tilt": 0.0,
    "masks": "click",
    "segmenter": Path("net"),
    "noise": True,
    "spec": Path("it's.stl"),
    "decoding": "filter",
    "backend": "mujoco",
    "coppeliasim": "127.0.0.1:23001",
    "device": "cpu",
    "steering": pushgrasp.Steering(True, ("shove", "ends-east"), 2.5, "ddpm", 4),
}
SCENE_FILES = (Path("-a.txt"), Path("b.txt"))


def parse_replay_command(setup, suite, scene):
    command = build_inspect_command(serialize_setup(setup), {"suite": suite, "scene": scene, "seed": 300_004})
    return parse_command("inspect", shlex.split(command)[2:])[1]


@pytest.mark.parametrize(
    ("suite", "scene", "expected"),
    [
        ("heap", "heap", {"suite": ("heap",)}),
        ("scenes", "-a", {"scenes": SCENE_FILES[:1], "target": 2, "objects": None, "object_unit": "m"}),
    ],
)
def test_replay_command_includes_every_setting(suite, scene, expected):
    assert {field.name for field in fields(Setup)} == {
        *NON_DEFAULT_SETTINGS,
        "suite",
        "scenes",
        "target",
        "gui",
    }
    settings = NON_DEFAULT_SETTINGS | {"cell": pushgrasp.load_cell("bin")}
    setup = Setup(suite=("tight", "heap"), scenes=SCENE_FILES, target=2, **settings)
    options = parse_replay_command(setup, suite, scene)
    assert serialize_setup(options) == serialize_setup(Setup(**NON_DEFAULT_SETTINGS | expected))
    assert (options.case, options.round) == (scene, 4)


def test_replay_command_includes_cell_implied_by_another_suite():
    assert parse_replay_command(Setup(suite=("tote", "lone")), "lone", "lone").cell == "tote"
