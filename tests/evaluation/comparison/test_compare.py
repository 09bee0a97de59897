import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from scipy import stats

import pushgrasp
from pushgrasp.cli.main import main


def write_evaluation(
    directory, successes, *, suite="packed", complete=True, fingerprint=None, overrides=(), **settings
):
    """Write a results.json, in the format of version 0.1 unless `fingerprint` is given.

    `overrides` has the values that replace the defaults in each of the first episodes.
    """
    settings = {"suite": [suite], "scenes": [], "seed": 0, "gripper": "rg2", "agent": None} | settings
    hashes = {"scene": "s", "limits": "l", "cell": "c", "sensing": "m"} | (fingerprint or {})
    episodes = [
        {
            "suite": suite,
            "scene": suite,
            "seed": 100_000 * settings["seed"] + index,
            "object": "mug" if suite in ("lone", "heap") else None,
            "actions": [{"primitive": "grasp", "grasped": bool(success)}],
            "outcome": "success" if success else "refused",
            "success": bool(success),
            "counted_actions": 1 if success else 5,
            **({} if fingerprint is None else {"fingerprint": hashes}),
        }
        for index, success in enumerate(successes)
    ]
    for episode, values in zip(episodes, overrides, strict=False):
        episode |= {
            name: hashes | value if name == "fingerprint" else value for name, value in values.items()
        }
    directory.mkdir(parents=True)
    content = {"version": 1, "complete": complete, "settings": settings, "episodes": episodes}
    (directory / "results.json").write_text(json.dumps(content))
    return directory


@pytest.mark.slow
def test_documented_commands_produce_latex_table(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "compare.md").read_text(encoding="utf-8")
    policy, commands = (
        re.search(f"```{language}\n(.*?)```", manual, re.DOTALL)[1] for language in ("python", "sh")
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("pushgrasp.evaluation.evaluate.get_available_core_count", lambda: 1)
    Path("mine.py").write_text(policy)
    assert len(commands.splitlines()) <= 5
    for command in commands.splitlines():
        assert main(shlex.split(command)[1:]) == 0
    latex = Path("runs/table/comparison.tex").read_text(encoding="utf-8")
    assert "loose, 12 episodes" in latex
    for name in ("shipped", "mine"):
        suite = json.loads(Path(f"runs/{name}/results.json").read_bytes())["suites"]["loose"]
        assert f"\n{name} & {100 * suite['success_rate']:.1f} &" in latex
    links = re.findall(r'href="([^"]+)">replay', Path("runs/table/index.html").read_text(encoding="utf-8"))
    assert links
    assert all((Path("runs/table") / link).is_file() for link in links)


def test_single_policies_give_mcnemar_and_holm(tmp_path):
    runs = {"a": [1] * 12 + [0] * 8, "b": [0] * 9 + [1] * 4 + [0] * 7, "c": [1] * 13 + [0] * 7}
    comparison = pushgrasp.compare([write_evaluation(tmp_path / name, run) for name, run in runs.items()])
    first, second, third = comparison["rows"]
    assert (first["method"], first["success_rate"], first["p_value"]) == ("a", 0.6, None)
    assert (second["better"], second["worse"]) == (1, 9)
    assert second["p_value"] == pytest.approx(stats.binomtest(1, 10).pvalue)
    assert (second["p_holm"], third["p_holm"]) == pytest.approx((2 * second["p_value"], 1))
    assert (second["success_difference"], second["actions_difference"]) == pytest.approx((-0.4, 1.6))
    assert len(comparison["differing"]) == 10


@pytest.mark.parametrize(
    ("successes", "action_count", "expected"),
    [
        ([1] * 20, 1, "b is better than a: it succeeds more often (100.0 % against 50.0 %), and needs fewer"),
        ([0] * 20, 5, "a is better than b: it succeeds more often (50.0 % against 0.0 %), and needs fewer"),
        ([1] * 20, 6, "b succeeds more often than a (100.0 % against 50.0 %), but needs more actions"),
        ([1] * 10 + [0] * 10, 6, "a is better than b: it needs fewer actions (3.00 against 6.00), with no"),
        ([1] * 12 + [0] * 8, 3, "neither b nor a is clearly better"),
    ],
)
def test_verdict_names_better_method(tmp_path, successes, action_count, expected):
    first = write_evaluation(tmp_path / "a", [1] * 10 + [0] * 10, fingerprint={})
    overrides = [{"counted_actions": action_count}] * 20
    second = write_evaluation(tmp_path / "b", successes, fingerprint={}, overrides=overrides)
    (verdict,) = pushgrasp.compare([first, second])["verdicts"]
    assert verdict.startswith(f"On packed (20 episodes), {expected}")


def test_training_seeds_do_not_count_an_episode_twice(tmp_path):
    baseline = write_evaluation(tmp_path / "base", [0] * 5 + [1] * 5)
    seeds = [
        write_evaluation(tmp_path / f"seed-{seed}", [1] * 10, checkpoint=f"run-{seed}") for seed in range(3)
    ]
    single = pushgrasp.compare([baseline, seeds[0]])["rows"][1]
    pooled = pushgrasp.compare([baseline, *seeds], names=["base", *["ours"] * 3])["rows"][1]
    assert pooled == pytest.approx(single | {"method": "ours", "policies": 3})


def test_evaluation_seeds_are_joined_and_unpaired_episodes_excluded(tmp_path):
    directories = [
        write_evaluation(
            tmp_path / agent / str(seed), [1] * count, agent=agent, seed=seed, complete=count == 4
        )
        for agent, seed, count in [("dqac", 0, 4), ("random", 0, 4), ("dqac", 1, 4), ("random", 1, 3)]
    ]
    comparison = pushgrasp.compare(directories)
    assert [(row["method"], row["policies"], row["episodes"]) for row in comparison["rows"]] == [
        ("dqac/0 + dqac/1", 1, 7),
        ("random/0 + random/1", 1, 7),
    ]
    assert "1 of 4 episodes" in " ".join(comparison["notes"])


@pytest.mark.parametrize("names", [None, ["A", "B", "A", "B"]])
def test_block_and_everyday_suites_are_joined(tmp_path, names):
    suites = {"loose": {"masks": "segnet"}, "lone": {"masks": "truth", "objects": "ycb", "max_actions": 2}}
    directories = [
        write_evaluation(
            tmp_path / f"{agent}-{suite}", [1, 0], suite=suite, agent=agent, fingerprint={}, **settings
        )
        for suite, settings in suites.items()
        for agent in ("dqac", "random")
    ]
    comparison = pushgrasp.compare(directories, names=names)
    assert [(row["suite"], row["policies"]) for row in comparison["rows"]] == [("loose", 1)] * 2 + [
        ("lone", 1)
    ] * 2
    assert comparison["notes"] == []


@pytest.mark.parametrize(
    ("fingerprint", "override"),
    [({"target": "t"}, {"fingerprint": {"target": "other"}}), ({}, {"object": "bowl"})],
)
def test_episodes_with_different_targets_are_not_paired(tmp_path, fingerprint, override):
    settings = {"suite": "heap", "fingerprint": fingerprint}
    first = write_evaluation(tmp_path / "a", [1] * 8, **settings)
    second = write_evaluation(
        tmp_path / "b", [0, 0] + [1] * 6, overrides=[override] * 2, backend="pybullet", **settings
    )
    comparison = pushgrasp.compare([first, second])
    assert [(row["episodes"], row["success_rate"]) for row in comparison["rows"]] == [(6, 1), (6, 1)]
    assert comparison["notes"][0].startswith("2 of 8 episodes did not have the same target")


@pytest.mark.parametrize(
    ("suite", "settings", "expected"),
    [
        ("packed", {"seed": 1}, "share no episode"),
        ("packed", {"seed": 1, "agent": "random"}, "share no episode"),
        ("packed", {"max_actions": 3}, "--max-actions"),
        ("packed", {"task": "clear"}, "--task"),
        ("packed", {"backend": "real"}, "real robot"),
        ("packed", {"fingerprint": {"scene": "other"}}, "round 0 of seed 0 was not the same episode"),
        ("packed", {"fingerprint": {"cell": "other"}}, "workspace or fixtures"),
        ("packed", {"fingerprint": {"limits": "other"}}, "limit of actions"),
        ("heap", {"fingerprint": {"target": "t"}}, "the definition of the heap suite"),
        ("buried", {"fingerprint": {"target": "t"}}, "the definition of the buried suite"),
        ("pile", {"fingerprint": {}, "backend": "pybullet"}, "did not have the same target"),
    ],
)
def test_different_episodes_are_rejected(tmp_path, capsys, suite, settings, expected):
    first = write_evaluation(tmp_path / "a", [1, 0], suite=suite, fingerprint={})
    second = write_evaluation(tmp_path / "b", [1, 1], suite=suite, **settings)
    assert main(["compare", str(first), str(second), "--out", str(tmp_path / "out")]) == 2
    assert expected in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_different_sensing_is_paired_with_note(tmp_path):
    clean = write_evaluation(tmp_path / "a", [1, 0], fingerprint={})
    noisy = write_evaluation(
        tmp_path / "b", [1, 1], fingerprint={"sensing": "other", "target": "t"}, noise=True
    )
    notes = pushgrasp.compare([clean, noisy])["notes"]
    assert notes == ["The paired scenes are the same, but the evaluations differ in: sensor noise."]


@pytest.mark.parametrize(("mount", "note_count"), [({"pose": [1], "new_field": None}, 0), ({"pose": [2]}, 1)])
def test_cell_field_of_newer_release_is_not_a_difference(tmp_path, mount, note_count):
    directories = [write_evaluation(tmp_path / name, [1, 0], fingerprint={}) for name in "ab"]
    for directory, mounts in zip(directories, ([{"pose": [1]}], [mount]), strict=True):
        path = directory / "results.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"cell": {"mounts": mounts}}))
    assert len(pushgrasp.compare(directories)["notes"]) == note_count


@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda text: text[:-9], "is not JSON"),
        (lambda text: "[]", "content"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "newer pushgrasp"),
        (lambda text: text.replace('"success": true', '"success": "perhaps"'), "episodes.0.success"),
        (lambda text: text.replace('"scenes": []', '"scenes": 3'), "settings.scenes"),
    ],
)
def test_corrupt_file_is_named(tmp_path, corrupt, expected):
    directories = [write_evaluation(tmp_path / name, [1, 0]) for name in "ab"]
    (path := directories[1] / "results.json").write_text(corrupt(path.read_text()))
    with pytest.raises(pushgrasp.InputError, match=expected):
        pushgrasp.compare(directories)


def test_names_are_escaped_and_nothing_is_overwritten(tmp_path):
    directories, output = (
        [write_evaluation(tmp_path / name, [1, name == "a"]) for name in "ab"],
        tmp_path / "out",
    )
    pushgrasp.compare(directories, output)
    pushgrasp.compare(directories, output, names=['=HYPERLINK("x");1', "[<b>]\\input{a_b} & 5%\n"])
    with (output / "comparison.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["method"] == '\'=HYPERLINK("x");1'
    latex = (output / "comparison.tex").read_text(encoding="utf-8").replace(r"\allowbreak{}", "")
    assert r"{[}\textless{}b\textgreater{}{]}\textbackslash{}input\{a\_b\} \& 5\% } &" in latex
    assert "<b>" not in (output / "index.html").read_text(encoding="utf-8")
    assert "\na &" in (output / "earlier-1" / "comparison.tex").read_text(encoding="utf-8")
