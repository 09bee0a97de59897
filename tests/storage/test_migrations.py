"""Reading files of older format versions."""

import json
from dataclasses import asdict, fields
from pathlib import Path

import pytest
import safetensors.torch
import torch

from pushgrasp import InputError, Settings
from pushgrasp.agents.affordance.config import AgentConfig
from pushgrasp.agents.decision_diffuser.model import DecisionDiffuserConfig
from pushgrasp.agents.diffusion_policy.model import DiffusionPolicyConfig
from pushgrasp.core.cell import Cell
from pushgrasp.networks.rgsa import NetworkConfig
from pushgrasp.networks.segnet_layers import SegNetConfig
from pushgrasp.storage import migrations
from pushgrasp.storage.checkpoint import STATE_FILE, STATE_KIND, restore_checkpoint
from pushgrasp.storage.migrations import migrate_description, migrate_record
from pushgrasp.storage.records import parse_record
from pushgrasp.storage.run import read_settings
from pushgrasp.storage.weights import load_tensors, read_description, save_tensors
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.config_files import read_config
from pushgrasp.training.segmenter.trainer import SegNetTraining

DESCRIPTIONS = json.loads(Path(__file__).with_name("descriptions-version-2.json").read_text())
"""The descriptions of the weights that shipped with format version 2."""


def write_old_file(path, tensor_names, kind, version=2, **description):
    path.parent.mkdir(parents=True, exist_ok=True)
    header = json.dumps({**description, "kind": kind, "version": version})
    safetensors.torch.save_file({name: torch.ones(1) for name in tensor_names}, path, {"pushgrasp": header})
    return path


def flatten_record(record, prefix=""):
    if not isinstance(record, dict):
        return {prefix: json.dumps(record)}
    return {
        path: value
        for key, item in record.items()
        for path, value in flatten_record(item, f"{prefix}.{key}").items()
    }


@pytest.fixture
def example_renames(monkeypatch):
    """Replace the tables with rows of every kind."""
    keys = {
        "geometry": {"slack": "tolerance"},
        "agent": {"width": "scorer.hidden_size", "geometry": "sampling", "unused": None},
        "training": {"schedule.batch": "schedule.batch_size"},
        "affordance_state": {"grip updates": "scorer_updates"},
        "replay_buffers": {"views": "crops"},
        "replay_fields": {"cells": "pixels"},
    }
    monkeypatch.setattr(migrations, "RENAMED_KEYS", keys)
    monkeypatch.setattr(migrations, "RENAMED_VALUES", {"agent": {"rewards": {"opening": "graspability"}}})
    tensors = {"affordance": {"grips.": "scorer."}, "affordance_state": {"grips/": "scorer/"}}
    tensors["diffusion"] = {".enter.": ".input.", "encoder.": "backbone."}
    monkeypatch.setattr(migrations, "RENAMED_TENSORS", tensors)


@pytest.mark.parametrize(
    ("name", "path", "record_type"),
    [
        ("dqac", "config", AgentConfig),
        ("dqac", "cell", Cell),
        ("dqac", "settings.resolved", TrainingConfig),
        ("dqac", "settings.chosen", Settings),
        ("diffusion", "config", DiffusionPolicyConfig),
        ("decision-diffuser", "config", DecisionDiffuserConfig),
        ("search", "config", NetworkConfig),
        ("segnet", "config", SegNetConfig),
    ],
)
def test_no_released_value_is_lost(name, path, record_type):
    """Parsing ignores unknown keys, so a field that is renamed without a migration would get its default."""
    record = migrate_description(DESCRIPTIONS[name])
    for key in path.split("."):
        record = record[key]
    parsed = json.loads(json.dumps(asdict(parse_record(record_type, record, Path(name))), default=str))
    stored_values, parsed_values = flatten_record(record), flatten_record(parsed)
    assert stored_values
    assert stored_values.keys() - parsed_values.keys() == set()


def test_segnet_training_keys_are_renamed():
    training = migrate_description(DESCRIPTIONS["segnet"])["training"]
    assert (training["batch_size"], training["learning_rate"], training["completed_steps"]) == (
        16,
        0.006,
        8000,
    )
    assert training.keys() - {field.name for field in fields(SegNetTraining)} == {"completed_steps"}


@pytest.mark.parametrize(("version", "stored", "expected"), [(1, {}, 5), (2, {"action size": 7}, 7)])
def test_diffusion_state_keys_are_renamed(tmp_path, version, stored, expected):
    path = write_old_file(tmp_path / STATE_FILE, ["a"], STATE_KIND, version, trainer={"began": 0.5, **stored})
    assert read_description(path)["trainer"] == {"start_progress": 0.5, "action_size": expected}


@pytest.mark.usefixtures("example_renames")
def test_old_weights_are_migrated_and_current_ones_are_not(tmp_path):
    agent = {"width": 8, "geometry": {"slack": 1}, "rewards": "opening", "unused": 0}
    description = {"config": agent, "settings": {"resolved": {"agent": agent}}}
    path = write_old_file(tmp_path / "weights", ["grips.0", "maps.grips.0"], "affordance", **description)
    tensors, actual = load_tensors(path, "affordance")
    expected = {"scorer": {"hidden_size": 8}, "sampling": {"tolerance": 1}, "rewards": "graspability"}
    assert actual["config"] == actual["settings"]["resolved"]["agent"] == expected
    assert tensors.keys() == {"scorer.0", "maps.grips.0"}
    save_tensors(path, "affordance", {"grips.0": torch.ones(1)}, description)
    tensors, actual = load_tensors(path, "affordance")
    assert (list(tensors), actual["config"]) == (["grips.0"], agent)


@pytest.mark.usefixtures("example_renames")
def test_old_state_and_replay_are_migrated(tmp_path):
    class Learner:
        def restore_state(self, tensors, values):
            assert tensors.keys() == {"model/scorer.0", "scorer/0"}
            assert values == {"scorer_updates": 3, "crops": [[0, 1]]}
            assert load_tensors(tmp_path / "replay/crops/chunk", "replay")[0].keys() == {"pixels", "values"}

    write_old_file(tmp_path / "replay/views/chunk", ["cells", "values"], "replay")
    values = {"grip updates": 3, "views": [[0, 1]]}
    write_old_file(tmp_path / STATE_FILE, ["model/grips.0", "grips/0"], STATE_KIND, trainer=values, seconds=2)
    assert [restore_checkpoint(tmp_path, Learner()) for _ in range(2)] == [2, 2]


@pytest.mark.usefixtures("example_renames")
def test_submodules_are_renamed_at_any_depth_in_weights_and_states(tmp_path):
    old_names, expected = (
        ["unet.0.enter.bias", "encoder.center.bias"],
        {"unet.0.input.bias", "backbone.center.bias"},
    )
    path = write_old_file(tmp_path / "weights", old_names, "diffusion")
    assert load_tensors(path, "diffusion")[0].keys() == expected
    write_old_file(path, [f"average/{name}" for name in old_names], STATE_KIND, trainer={"began": 0})
    assert load_tensors(path, STATE_KIND)[0].keys() == {f"average/{name}" for name in expected}


@pytest.mark.usefixtures("example_renames")
def test_old_settings_and_config_files_are_migrated(tmp_path):
    settings = {"chosen": {}, "resolved": {"schedule": {"batch": 4}}}
    (tmp_path / "settings.json").write_text(json.dumps({"version": 2, "settings": settings}))
    assert read_settings(tmp_path)["resolved"] == {"schedule": {"batch_size": 4}}
    for header, expected_key in (("", "batch_size"), ("version = 1", "batch_size"), ("version = 2", "batch")):
        (tmp_path / "config.toml").write_text(f"{header}\n[schedule]\nbatch = 4")
        assert read_config(tmp_path / "config.toml")[1] == {"schedule": {expected_key: 4}}
    with pytest.raises(InputError, match=r"schedule\.batch is the former name of schedule\.batch_size"):
        migrate_record("training", {"schedule": {"batch": 4, "batch_size": 8}}, 2)
