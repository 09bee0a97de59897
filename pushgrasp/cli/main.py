"""Dispatch to a subcommand, and report a user error as one message with exit code 2."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from pushgrasp.core.errors import PushGraspError, create_choice_error
from pushgrasp.core.interrupts import INTERRUPTED_EXIT_CODE, enforce_stop_timeout
from pushgrasp.core.memory import keep_freed_memory

COMMANDS = {
    "demo": "animate the shipped policy as it frees and lifts an enclosed target",
    "train": "train a policy",
    "evaluate": "measure a policy on suites or scene files",
    "inspect": "write a page that shows a policy's observations, maps and decisions",
    "compare": "compare evaluations, episode by episode",
    "plot": "plot the training curves of runs",
    "reproduce": "train and test the paper's methods, and write its figure and tables",
    "predict": "predict an action for a saved RGB-D frame",
    "capture": "save one frame from a RealSense camera",
    "calibrate": "estimate the pose of a cell's camera",
    "hover": "check a calibration by hovering over a clicked point",
    "gripper": "open or activate a real gripper",
    "pick": "pick a target in a cell, one confirmed action at a time",
    "collect": "record demonstrations for the diffusion agents",
    "train-segmenter": "train SegNet",
    "bench": "measure speed",
    "doctor": "check the installation and a back end",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit code."""
    name, *command_arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: pushgrasp COMMAND [OPTIONS]\n")
        print("\n".join(f"  {key:17}{summary}" for key, summary in COMMANDS.items()))
        print("\n`pushgrasp COMMAND --help` lists a command's options.")
        return 0
    if name == "--version":
        print(importlib.import_module("importlib.metadata").version("pushgrasp"))
        return 0
    try:
        if name not in COMMANDS:
            raise create_choice_error("command", name, COMMANDS)
        keep_freed_memory()
        with enforce_stop_timeout():
            command_module, options = parse_command(name, command_arguments)
            command_module.run(options)
    except (PushGraspError, OSError) as error:
        print(f"pushgrasp: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("pushgrasp: interrupted", file=sys.stderr)
        return INTERRUPTED_EXIT_CODE
    return 0


def parse_command(name: str, arguments: Sequence[str]) -> tuple[ModuleType, Any]:
    """Return the module of the command `name`, and its `Options` parsed from `arguments`."""
    import tyro

    command_module = importlib.import_module(f"pushgrasp.cli.{name.replace('-', '_')}")
    config = (tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone)
    prog = f"pushgrasp {name}"
    return command_module, tyro.cli(
        command_module.Options, prog=prog, description=COMMANDS[name], args=arguments, config=config
    )
