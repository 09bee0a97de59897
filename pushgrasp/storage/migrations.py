"""Bring the content of stored files of older format versions into the current form.

Weights, training states, replay chunks and run settings are at `FORMAT_VERSION`. Their readers pass older
content through the functions here, so no other module knows an old key. Config files of version 1 have the
keys of run settings of version 2.
"""

import copy
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pushgrasp.core.errors import InputError

FORMAT_VERSION = 3

RENAMED_KEYS: dict[str, dict[str, str | None]] = {
    "network": {"enlarge": "upsampling_factor"},
    "geometry": {
        "occluder.least_thickness": "occluder.min_thickness",
        "occluder.usual_thickness": "occluder.assumed_thickness",
        "occluder.usual_target_height": "occluder.assumed_target_height",
        "occluder.sliver_width": "occluder.min_visible_width",
        "least_grip": "min_grasp_depth",
        "knuckle_slack": "knuckle_height_tolerance",
        "least_obstacle": "min_obstacle_height",
        "push_aim": "push_start_bounds",
        "least_push": "min_push_distance",
        "void_gap": "table_edge_clearance",
        "tallest_pushed": "max_pushable_height",
        "sweep_aim": "sweep_start_bounds",
        "sweep_slack": "sweep_height_tolerance",
    },
    "heuristics": {
        "edge_penalty": None,
        "edge_room": None,
        "carry": None,
        "worth_trying": "min_grasp_probability",
        "worth_risking": "min_push_value",
        "foresight.good_enough": "foresight.success_threshold",
        "foresight.tallest": "foresight.max_height",
        "foresight.near": "foresight.height_check_radius",
        "foresight.level_share": "foresight.min_level_fraction",
        "foresight.at_once": "foresight.batch_size",
        "foresight.most_tried": "foresight.max_candidates",
        "foresight.trust": "foresight.model_weight",
    },
    "agent": {
        "shadows": "use_occlusion_channel",
        "grip_width": "grasp_scorer_hidden_size",
        "chooser": "selector",
        "prior": "prior_exponent",
        "threshold": "grasp_threshold",
        "rewards": "reward_type",
    },
    "training": {
        "schedule.batch": "schedule.batch_size",
        "schedule.replay": "schedule.replay_capacity",
        "schedule.passes": "schedule.replay_ratio",
        "schedule.round_actions": "schedule.actions_per_round",
        "schedule.rehearsed": "schedule.surrogate_samples_per_action",
        "schedule.rehearsed_share": "schedule.surrogate_batch_fraction",
        "schedule.grip_learning_rate": "schedule.grasp_scorer_learning_rate",
        "schedule.chooser_learning_rate": "schedule.selector_learning_rate",
        "schedule.ramp_actions": "schedule.warmup_actions",
        "schedule.small_updates": "schedule.head_updates_per_action",
        "exploration.grasps": "exploration.grasp_count",
        "exploration.sure": "exploration.confident_grasp_threshold",
        "exploration.needless": "exploration.skip_push_threshold",
        "exploration.tremor": "exploration.position_noise_std",
        "exploration.height_error": "exploration.height_noise_std",
        "exploration.shortest_stroke": "exploration.min_stroke_fraction",
        "exploration.guess_error": "exploration.target_position_noise_std",
        "rewards.slip": "rewards.slip_penalty",
        "rewards.worst_slip": "rewards.max_slip",
        "rewards.shallow": "rewards.shallow_penalty",
        "rewards.firm_depth": "rewards.secure_depth",
        "rewards.jamming": "rewards.jam_penalty",
        "rewards.toppling": "rewards.topple_penalty",
        "rewards.second_step": "rewards.second_step_discount",
        "scenes.laden": "scenes.loaded_target",
        "scenes.roofed": "scenes.occluded_blocks",
        "randomisation.own_cell_blocks": "randomisation.run_cell_block_fraction",
        "randomisation.own_cell_everyday": "randomisation.run_cell_object_fraction",
        "randomisation.bins": "randomisation.bin_fraction",
        "randomisation.discard": "randomisation.discard_fraction",
        "randomisation.one_camera": "randomisation.one_camera_fraction",
        "randomisation.exact": "randomisation.orthographic_fraction",
        "randomisation.noisy": "randomisation.sensor_noise_fraction",
        "randomisation.same_colour": "randomisation.uniform_color_fraction",
    },
    "diffusion": {
        "samples": "sample_count",
        "training.batch": "training.batch_size",
        "training.draws": "training.noise_level_count",
        "training.turn_jitter": "training.rotation_noise_std",
        "training.shift_jitter": "training.translation_noise_std",
        "training.any_turn": "training.uniform_rotation_fraction",
        "training.detour": "training.detour_discount",
        "alike_distance": "position_bandwidth",
        "alike_angle": "yaw_bandwidth",
    },
    "decision-diffuser": {
        "plans": "plan_count",
        "training.batch": "training.batch_size",
        "training.inverse_batch": "training.inverse_batch_size",
        "training.return_share": "training.return_conditioned_fraction",
        "foreseen": "lookahead_lane_count",
        "good_grasp": "grasp_threshold",
        "patience": "max_push_count",
    },
    "cell": {},
    "segnet": {"single": "single_instance"},
    "segnet_training": {
        "batch": "batch_size",
        "crop": "crop_size",
        "cells": "block_count",
        "rate": "learning_rate",
        "steps_done": "completed_steps",
    },
    "affordance_state": {"grip updates": "grasp_scorer_updates"},
    "search_state": {},
    "diffusion_state": {"began": "start_progress", "action size": "action_size"},
    "replay_buffers": {
        "views": "simulated",
        "rehearsed": "surrogate",
        "grips": "grasps",
        "choices": "transitions",
        "repeats": "repetitions",
    },
    "replay_fields": {"views": "crops", "cells": "pixels", "apart": "distances"},
}
"""For each record type, the dotted path of a key in version 2 and its path now, or None if it was removed.

The rows of a record apply in order, after those of the records nested in it. A path may name a whole table.
"""

RENAMED_VALUES: dict[str, dict[str, dict[str, str]]] = {"agent": {"rewards": {"opening": "graspability"}}}
"""For each record type and dotted path in version 2, each old string value and its replacement."""

_RGSA_MODULES = {".narrow.": ".lateral_convs.", ".blend.": ".fusion_convs.", ".weigh.": ".gate."}
_DENOISER_MODULES = {
    ".enter.": ".input_projection.",
    ".leave.": ".output_projection.",
    ".halve.": ".downsample.",
    ".double_length.": ".upsample.",
    ".attend_earlier.": ".self_attention.",
    ".attend_memory.": ".cross_attention.",
    ".remember.": ".memory_projection.",
    ".memory_place": ".memory_position_embedding",
}
RENAMED_TENSORS: dict[str, dict[str, str]] = {
    **dict.fromkeys(("diffusion", "decision-diffuser", "pusht-unet", "pusht-transformer"), _DENOISER_MODULES),
    "search": _RGSA_MODULES,
    "segnet": {".neighbourhood.": ".patch_conv."},
    "affordance": {"grips.": "grasp_scorer.", "repeat_costs": "repetition_parameters", **_RGSA_MODULES},
    "affordance_state": {
        "network/narrow.": "network/lateral_convs.",
        "network/blend.": "network/fusion_convs.",
        "network/attention.weigh.": "network/attention.gate.",
        "grips/": "grasp_scorer/",
        "grip adam/": "grasp_scorer_optimizer/",
        "chooser/": "selector/",
        "chooser optimizer/": "selector_optimizer/",
    },
}
"""For each kind of weights or `*_state` record, old tensor-name prefixes and their replacements.

A key that starts with a dot, such as ".old.", matches anywhere in a name. The rows of a kind of weights also
apply to the copies of its model in a training state.
"""

_STATE_MODELS = {
    "affordance_state": (("affordance",), ("model/",)),
    "search_state": (("search",), ("model/", "network/")),
    "diffusion_state": (("diffusion", "decision-diffuser"), ("network/", "average/")),
}
"""For each training state, the kinds of weights that it can hold, and the prefixes of their tensors."""

_NESTED_RECORDS: dict[str, dict[str, str]] = {
    "agent": {"network": "network", "geometry": "geometry", "heuristics": "heuristics"},
    "training": {"agent": "agent", "cell": "cell"},
    "diffusion": {"geometry": "geometry", "heuristics": "heuristics"},
    "options": {"cell": "cell"},
    "settings": {"chosen": "options", "source": "options", "resolved": "training"},
    "affordance_weights": {"config": "agent", "cell": "cell", "settings": "settings"},
    "search_weights": {"config": "network", "settings": "settings"},
    "diffusion_weights": {"config": "diffusion", "cell": "cell", "settings": "settings"},
    "decision-diffuser_weights": {"config": "decision-diffuser", "cell": "cell", "settings": "settings"},
    "segnet_weights": {"config": "segnet", "training": "segnet_training"},
}
"""For each record type, the keys in version 2 that hold other records, and their types."""

_VERSION_1_AGENT = {"shadows": False, "removals": False, "grip_width": 0, "geometry": {}, "prior": 0.0}
"""Version 1 had only a push map and a grasp map."""
_VERSION_1_SCENES = {"packed": 0.50, "loose": 0.12, "covered": 0.20, "pile": 0.18} | dict.fromkeys(
    ("stacked", "lone", "heap", "standing", "buried", "laden", "roofed"), 0.0
)
_VERSION_1_RANDOMIZATION = {
    "own_cell_blocks": 1.0,
    "own_cell_everyday": 1.0,
    "exact": 1.0,
    "same_colour": 0.0,
}
"""Version 1 trained only on blocks, observed from above in the paper's cell."""
_VERSION_1_ACTION_SIZE = 5
"""Diffusion Policy's actions had no opening and no removal flag in version 1."""


def migrate_record(record_type: str, record: Any, version: int) -> Any:
    """Return `record`, the JSON content of a `record_type` stored in format `version`, in the current form.

    Absent keys are skipped, so partial records work. Content of the wrong type is returned unchanged,
    for the caller's validation to report.
    """
    if version >= FORMAT_VERSION or not isinstance(record, dict):
        return record
    record = copy.deepcopy(_upgrade_version_1(record_type, record) if version == 1 else record)
    for key, nested_type in _NESTED_RECORDS.get(record_type, {}).items():
        if key in record:
            record[key] = migrate_record(nested_type, record[key], version)
    for path, replacements in RENAMED_VALUES.get(record_type, {}).items():
        table, key = _find_table(record, path)
        if isinstance(table.get(key), str):
            table[key] = replacements.get(table[key], table[key])
    for old_path, new_path in RENAMED_KEYS.get(record_type, {}).items():
        _move_key(record, old_path, new_path)
    return record


def migrate_description(description: dict[str, Any]) -> dict[str, Any]:
    """Return the stored `description` of a tensor file in the current form. Its `version` is unchanged."""
    version = description["version"]
    if state_type := _get_state_type(description):
        # A state lists the chunks of each replay buffer under the buffer's name.
        values = migrate_record("replay_buffers", description["trainer"], version)
        return {**description, "trainer": migrate_record(state_type, values, version)}
    return migrate_record(f"{description.get('kind')}_weights", description, version)


def migrate_tensors[Tensor](tensors: dict[str, Tensor], description: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return `tensors` under their current names. `description` is the file's, as it was stored."""
    version, kind = description["version"], str(description.get("kind"))
    if version >= FORMAT_VERSION:
        return tensors
    if kind == "replay":
        names = migrate_record("replay_fields", {name: name for name in tensors}, version)
        return {new_name: tensors[old_name] for new_name, old_name in names.items()}
    renames = dict(RENAMED_TENSORS.get(kind, {}))
    if state_type := _get_state_type(description):
        for model_kind, prefix in itertools.product(*_STATE_MODELS[state_type]):
            for old, new in RENAMED_TENSORS.get(model_kind, {}).items():
                renames |= {old: new} if old.startswith(".") else {prefix + old: prefix + new}
        renames |= RENAMED_TENSORS.get(state_type, {})
    return {_rename_tensor(name, renames): tensor for name, tensor in tensors.items()}


def migrate_replay_directories(replay_directory: Path) -> None:
    """Rename the subdirectory of each renamed replay buffer. Repeating this has no effect."""
    for old_name, new_name in RENAMED_KEYS["replay_buffers"].items():
        if new_name is not None and (replay_directory / old_name).is_dir():
            (replay_directory / old_name).rename(replay_directory / new_name)


def _rename_tensor(name: str, renames: Mapping[str, str]) -> str:
    for old, new in renames.items():
        if old.startswith("."):
            name = name.replace(old, new)
        elif name.startswith(old):
            name = new + name.removeprefix(old)
    return name


def _get_state_type(description: Mapping[str, Any]) -> str | None:
    """Return the record type of a training state of version 1 or 2, which only its keys identify."""
    values = description.get("trainer")
    if description.get("kind") != "training state" or not isinstance(values, dict):
        return None
    if "began" in values:
        return "diffusion_state"
    return "search_state" if "evidence" in values else "affordance_state"


def _upgrade_version_1(record_type: str, record: dict[str, Any]) -> dict[str, Any]:
    """Add what version 1 implied, under the keys of version 2."""
    if record_type == "agent":
        return {"crop" if key == "view" else key: value for key, value in record.items()} | _VERSION_1_AGENT
    if record_type == "training" and "noisy_share" in record:
        return {
            **{key: record.get(key) for key in ("agent", "schedule", "meshes", "seed")},
            "scenes": _VERSION_1_SCENES,
            "randomisation": {**_VERSION_1_RANDOMIZATION, "noisy": record["noisy_share"]},
            "cell": {"gripper": record.get("gripper")},
        }
    if record_type == "diffusion":
        return {"action_size": _VERSION_1_ACTION_SIZE, **record}
    if record_type == "diffusion_state":
        return {"action size": _VERSION_1_ACTION_SIZE, **record}
    return record


def _move_key(record: dict[str, Any], old_path: str, new_path: str | None) -> None:
    old_table, old_key = _find_table(record, old_path)
    if old_key not in old_table:
        return
    value = old_table.pop(old_key)
    if new_path is not None:
        new_table, new_key = _find_table(record, new_path, create=True)
        if new_key in new_table:
            raise InputError(f"{old_path} is the former name of {new_path}: give only one of them")
        new_table[new_key] = value


def _find_table(record: dict[str, Any], path: str, create: bool = False) -> tuple[dict[str, Any], str]:
    """Return the table that holds the dotted `path`, or an empty one if there is none, and the last key."""
    *table_keys, last_key = path.split(".")
    for key in table_keys:
        table = record.setdefault(key, {}) if create else record.get(key)
        record = table if isinstance(table, dict) else {}
    return record, last_key
