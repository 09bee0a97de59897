"""A simulated UR5 that learns to push clutter aside and pick a named target."""

import importlib
from typing import TYPE_CHECKING, Any

from pushgrasp.core.errors import BackendError, InputError, NoActionError, PushGraspError
from pushgrasp.envs.registration import register_environments
from pushgrasp.storage.caches import redirect_read_only_caches

if TYPE_CHECKING:
    from pushgrasp.agents.mapping import MappingPolicy
    from pushgrasp.agents.policy import Decision, Policy, RankedAction
    from pushgrasp.agents.registry import load_policy
    from pushgrasp.agents.steering import Steering
    from pushgrasp.cells.loading import load_cell
    from pushgrasp.core.action import Action
    from pushgrasp.core.camera import Camera, Frame
    from pushgrasp.core.cell import Cell
    from pushgrasp.core.gripper import Gripper
    from pushgrasp.core.observation import Observation
    from pushgrasp.core.workspace import Workspace
    from pushgrasp.envs.world import Step, World
    from pushgrasp.evaluation.comparison.compare import compare
    from pushgrasp.evaluation.evaluate import evaluate
    from pushgrasp.evaluation.inspection.episodes import inspect
    from pushgrasp.evaluation.inspection.settings import Inspection
    from pushgrasp.evaluation.metrics import summarise
    from pushgrasp.evaluation.orders import OrderResult, fill_order
    from pushgrasp.evaluation.predict import predict
    from pushgrasp.evaluation.rollout import play, run_episode
    from pushgrasp.evaluation.runner import Runner
    from pushgrasp.evaluation.settings import Evaluation, Setup
    from pushgrasp.perception.capture import read_capture
    from pushgrasp.perception.cloud_capture import project_point_cloud, read_point_cloud
    from pushgrasp.perception.segmenter import load_segmenter
    from pushgrasp.perception.selection import select
    from pushgrasp.perception.sensor import SensorModel
    from pushgrasp.perception.tabletop import observe
    from pushgrasp.perception.tracking import Follower
    from pushgrasp.scenes.arrangements import buried, heap, lone, standing, tote, tote_alone
    from pushgrasp.scenes.everyday import generate_objects
    from pushgrasp.scenes.files import read_scene, write_scene
    from pushgrasp.scenes.generators import covered, packed, pile
    from pushgrasp.scenes.objects import load_objects
    from pushgrasp.scenes.scene import Scene
    from pushgrasp.scenes.suites import Case, Limits
    from pushgrasp.sim.mujoco.simulator import MujocoSimulator
    from pushgrasp.sim.simulator import Simulator
    from pushgrasp.training.settings import Settings
    from pushgrasp.training.train import train

__all__ = [
    "Action",
    "BackendError",
    "Camera",
    "Case",
    "Cell",
    "Decision",
    "Evaluation",
    "Follower",
    "Frame",
    "Gripper",
    "InputError",
    "Inspection",
    "Limits",
    "MappingPolicy",
    "MujocoSimulator",
    "NoActionError",
    "Observation",
    "OrderResult",
    "Policy",
    "PushGraspError",
    "RankedAction",
    "Runner",
    "Scene",
    "SensorModel",
    "Settings",
    "Setup",
    "Simulator",
    "Steering",
    "Step",
    "Workspace",
    "World",
    "buried",
    "compare",
    "covered",
    "evaluate",
    "fill_order",
    "generate_objects",
    "heap",
    "inspect",
    "load_cell",
    "load_objects",
    "load_policy",
    "load_segmenter",
    "lone",
    "observe",
    "packed",
    "pile",
    "play",
    "predict",
    "project_point_cloud",
    "read_capture",
    "read_point_cloud",
    "read_scene",
    "run_episode",
    "select",
    "standing",
    "summarise",
    "tote",
    "tote_alone",
    "train",
    "write_scene",
]

_MODULE_BY_NAME = {
    "Action": "core.action",
    "Camera": "core.camera",
    "Case": "scenes.suites",
    "Cell": "core.cell",
    "Decision": "agents.policy",
    "Evaluation": "evaluation.settings",
    "Follower": "perception.tracking",
    "Frame": "core.camera",
    "Gripper": "core.gripper",
    "Inspection": "evaluation.inspection.settings",
    "Limits": "scenes.suites",
    "MappingPolicy": "agents.mapping",
    "MujocoSimulator": "sim.mujoco.simulator",
    "Observation": "core.observation",
    "OrderResult": "evaluation.orders",
    "Policy": "agents.policy",
    "RankedAction": "agents.policy",
    "Runner": "evaluation.runner",
    "Scene": "scenes.scene",
    "SensorModel": "perception.sensor",
    "Settings": "training.settings",
    "Setup": "evaluation.settings",
    "Simulator": "sim.simulator",
    "Steering": "agents.steering",
    "Step": "envs.world",
    "Workspace": "core.workspace",
    "World": "envs.world",
    "buried": "scenes.arrangements",
    "compare": "evaluation.comparison.compare",
    "covered": "scenes.generators",
    "evaluate": "evaluation.evaluate",
    "fill_order": "evaluation.orders",
    "generate_objects": "scenes.everyday",
    "heap": "scenes.arrangements",
    "inspect": "evaluation.inspection.episodes",
    "load_cell": "cells.loading",
    "load_objects": "scenes.objects",
    "load_policy": "agents.registry",
    "load_segmenter": "perception.segmenter",
    "lone": "scenes.arrangements",
    "observe": "perception.tabletop",
    "packed": "scenes.generators",
    "pile": "scenes.generators",
    "play": "evaluation.rollout",
    "predict": "evaluation.predict",
    "project_point_cloud": "perception.cloud_capture",
    "read_capture": "perception.capture",
    "read_point_cloud": "perception.cloud_capture",
    "read_scene": "scenes.files",
    "run_episode": "evaluation.rollout",
    "select": "perception.selection",
    "standing": "scenes.arrangements",
    "summarise": "evaluation.metrics",
    "tote": "scenes.arrangements",
    "tote_alone": "scenes.arrangements",
    "train": "training.train",
    "write_scene": "scenes.files",
}

redirect_read_only_caches()
register_environments()


def __getattr__(name: str) -> Any:
    """Import the public attribute `name` on first use, which keeps the command line's start-up time low."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
