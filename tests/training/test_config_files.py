"""How `train` merges its options with `--config`. Nothing here trains."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from pushgrasp import InputError, Settings, load_cell
from pushgrasp.cli.main import parse_command
from pushgrasp.storage.run import read_settings, write_settings
from pushgrasp.training.affordance.config import TrainingConfig
from pushgrasp.training.affordance.paper_config import PaperConfig
from pushgrasp.training.affordance.resolving import resolve_training_config
from pushgrasp.training.config_files import TABLE_NAMES
from pushgrasp.training.limits import TABLE_RANGES, check_ranges
from pushgrasp.training.train import merge_options

EXAMPLES = Path(__file__).parents[2] / "examples" / "configs"


@pytest.fixture
def write_config(tmp_path):
    def write(text):
        (path := tmp_path / "config.toml").write_text(text)
        return path

    return write


def resolve_options(**options):
    return resolve_training_config(*merge_options(Settings(**options)))


def write_run_settings(directory, **options):
    """Write the settings.json that `train` writes for these options, and return its path."""
    merged, tables = merge_options(Settings(**options))
    chosen = json.loads(json.dumps(asdict(merged), default=str))
    write_settings(directory, {"chosen": chosen, "resolved": asdict(resolve_training_config(merged, tables))})
    return directory / "settings.json"


def test_config_sets_options_and_tables(tmp_path):
    text = (
        'steps = 8\nbackend = "pybullet"\n[agent.network]\nstages = [8, 8]\n[rewards]\nfailed_grasp = 0.25\n'
    )
    (path := tmp_path / "windows.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    options, tables = merge_options(Settings(config=path, seed=3))
    config = resolve_training_config(options, tables)
    assert (options.steps, config.seed, config.backends) == (8, 3, ("pybullet",))
    assert (config.agent.network.stages, config.rewards.failed_grasp) == ((8, 8), 0.25)


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("seed = 7", "--seed 0"),
        ('agent = "vpg"', "--agent dqac"),
        ('agent.name = "vpg"', "--agent dqac"),
        ('preset = "paper"', "--preset default"),
        ('ablate = ["no-dqac"]', "--ablate"),
        ('meshes = ["a.obj"]', "--meshes"),
        ('device = "cuda"', "--device auto"),
        ('object_unit = "mm"', "--object-unit m"),
    ],
)
def test_explicit_default_value_overrides_the_config(write_config, line, arguments):
    path, name = write_config(line), arguments.split()[0].removeprefix("--").replace("-", "_")
    default = getattr(Settings(), name)

    def parse_arguments(*words):
        return parse_command("train", ["--out", "run", "--config", str(path), *words])[1]

    plain_default = type(default).__base__(default)
    for explicit in (parse_arguments(*arguments.split()), Settings(config=path, **{name: plain_default})):
        assert getattr(merge_options(explicit)[0], name) == default
    for implicit in (parse_arguments(), Settings(config=path), replace(Settings(config=path), steps=1)):
        assert getattr(merge_options(implicit)[0], name) != default


def test_budget_is_replaced_whole_and_an_overridden_file_need_not_exist(write_config):
    path = write_config('steps = 9\ncell = "missing.toml"')
    options, _ = merge_options(Settings(config=path, minutes=2, cell="bin"))
    assert (options.minutes, options.steps, options.cell) == (2, None, load_cell("bin"))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"agent": "vpg"},
        {"agent": "search"},
        {"preset": "paper"},
        {"init": "shipped"},
        {"cell": "bin"},
        {"gripper": "panda", "max_tilt": 30},
        {"ablate": ("no-dqac", "no-rehearsal")},
    ],
    ids=str,
)
def test_options_take_effect_over_the_settings_of_a_run(tmp_path, write_config, options):
    path = write_config("seed = 5\n[schedule]\nepisode_length = 7")
    settings_path = write_run_settings(tmp_path / "run", config=path)
    assert resolve_options(config=settings_path, **options) == resolve_options(config=path, **options)


def test_default_values_undo_the_options_of_a_run(tmp_path):
    path = write_run_settings(tmp_path, agent="vpg", preset="paper", ablate=("plain-blocks",))
    assert resolve_options(config=path, agent="dqac", preset="default", ablate=()) == resolve_options()


def test_tables_are_refused_for_a_diffusion_agent(write_config):
    with pytest.raises(
        InputError, match=r"\[scenes\] table of --config does not apply to the diffusion agent"
    ):
        merge_options(Settings(config=write_config("[scenes]\nheap = 1"), agent="diffusion"))


@pytest.mark.parametrize(
    "options", [{"seed": 0}, {"agent": "dqac"}, {"cell": "bin"}, {"max_tilt": 10}], ids=str
)
def test_resuming_refuses_a_changed_option(tmp_path, options):
    stored = read_settings(write_run_settings(tmp_path, seed=3, agent="vpg", device="cpu"))
    assert merge_options(Settings(seed=3, device="auto"), stored)[0].device == "auto"
    with pytest.raises(InputError, match="cannot change on --resume"):
        merge_options(Settings(**options), stored)


def test_built_in_names_win_over_paths_beside_the_config(tmp_path, write_config):
    for name in ("bin", "panda", "shipped", "parts"):
        (tmp_path / name).mkdir()
    path = write_config('cell = "bin"\ngripper = "panda"\ninit = "shipped"\nobjects = "parts"')
    options, _ = merge_options(Settings(config=path))
    assert (options.cell, options.gripper, options.init) == (load_cell("bin"), "panda", "shipped")
    assert options.objects == tmp_path.resolve() / "parts"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[schedule]\nlearning-rate = 0.1", "schedule.learning-rate: no such setting; try learning_rate"),
        ("[schedule]\nbatch = 'many'", "schedule.batch"),
        ("[schedule]\nlearning_rate = -1", r"learning_rate must be in \[0, "),
        ("[agent.network]\nstages = [7]", "multiple of 4"),
        ("[scenes]\nheap = -1", r"scenes.heap must be in \[0, "),
        ("minuts = 3", "try minutes"),
        ("schedule = 3", "must be a table"),
        ("steps = ", "not TOML"),
        ("version = 9", "version must be the integer 1 or 2, got 9"),
        ("objects = ''", "objects is empty"),
        ("max_tilt = 50", r"max_tilt must be in \[0, 45\]"),
        ("[schedule]\nbatch = 100000000", r"batch\w* must be in \[2, 4,096\], got 100000000"),
        ("[schedule]\nbatch = '100000000'", r"batch\w* must be in \[2, 4,096\]"),
        ("[schedule]\nreplay = 900000000", "10,000,000"),
        ("[schedule]\nround_actions = 100000000", "10,000"),
        ("[schedule]\nvalidation_episodes = 100000000", "10,000"),
        ("[schedule]\npasses = 1e8", "1,000"),
        ("[agent]\ngrip_width = 100000000", "4,096"),
        ("[agent.geometry]\npush_reach = 50", "0.5"),
        ("[agent.heuristics]\nmin_push_value = nan", "got nan"),
        ("[exploration]\ngrasps = 100000000", "64"),
        (f"[exploration]\npush_temperatures = {[0.5] * 100}", "at most 64 items"),
        ("[agent.crop]\nsize = 1024\n[schedule]\nbatch = 64", "at most 33,554,432 pixels"),
        ("[agent.crop]\nsize = 1024\n[schedule]\nreplay = 10000000", "GB of memory"),
        ("workers = 100000", r"workers must be in \[1, 512\]"),
        ("agent = 'search'\nworkers = 0", r"workers must be in \[1, 512\]"),
        ("agent = 'diffusion'\nhorizons = [1, 100000000, 1]", r"horizons must be in \[1, 64\]"),
        (f"seed = {2**64}", "seed must be in"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_config_names_its_key_and_limit(write_config, text, message):
    with pytest.raises(InputError, match=message):
        resolve_options(config=write_config(text))


def test_every_table_has_a_range_and_every_range_a_key():
    defaults = asdict(TrainingConfig(paper=PaperConfig()))
    assert set(TABLE_NAMES) <= set(TABLE_RANGES)
    for path in TABLE_RANGES:
        value = defaults
        for key in path.split("."):
            assert key in value, path
            value = value[key]


def test_presets_and_example_configs_are_within_the_ranges():
    paths = sorted(EXAMPLES.glob("*.toml"))
    assert paths
    for options in (
        *({"config": path} for path in paths),
        {"preset": "paper"},
        {"init": "shipped"},
        {"agent": "search"},
    ):
        check_ranges(asdict(resolve_options(**options)), TABLE_RANGES)
