"""Each network on a CUDA GPU. These are skipped where there is none."""

import numpy as np
import pytest
import torch

import pushgrasp
from pushgrasp.agents.registry import load_policy
from pushgrasp.core.cell import PAPER
from pushgrasp.scenes.suites import Limits, SeedStream, build_suite_cases
from pushgrasp.sim.rendering import render_frame
from pushgrasp.storage.checkpoint import STATE_FILE
from pushgrasp.storage.weights import read_description

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
DEVICE = "cuda"
SHORT_ROUNDS = "[schedule]\nvalidation_episodes = 1\nround_actions = 4\nepisode_length = 2\n"


@pytest.fixture
def observation(exact_task):
    scene, rng = build_suite_cases("packed")[0].draw(0, SeedStream.VALIDATION)
    return exact_task.reset(scene, Limits(5), rng)


def test_maps_match_the_cpu(observation):
    cpu_policy, gpu_policy = (load_policy(device=device) for device in ("cpu", DEVICE))
    grid = cpu_policy.space.grid(observation)
    values = [
        torch.from_numpy(policy.score(grid)[grid.feasible]).sigmoid() for policy in (cpu_policy, gpu_policy)
    ]
    assert (values[0] - values[1]).abs().max() < 0.05


def test_masks_match_the_cpu(exact_task, observation):
    frame = render_frame(exact_task.robot.surfaces, PAPER.cameras[0])
    segmenters = [pushgrasp.load_segmenter(device=device) for device in ("cpu", DEVICE)]
    cpu_masks, gpu_masks = (
        np.array([segmenter(frame, color) for color in segmenter.classes]) for segmenter in segmenters
    )
    assert (cpu_masks != gpu_masks).sum() < 0.01 * cpu_masks.sum()


@pytest.mark.parametrize("agent", ["dqac", "diffusion", "decision-diffuser"])
def test_each_agent_frees_and_lifts_targets(agent, tmp_path):
    steering = pushgrasp.Steering(ranked=agent == "diffusion")
    settings = pushgrasp.Evaluation(agent=agent, steering=steering, rounds=1, device=DEVICE, workers=1)
    assert pushgrasp.evaluate(settings, tmp_path)["suites"]["tight"]["success_rate"] >= 0.75


@pytest.mark.parametrize(
    "options",
    [{}, {"init": "shipped"}, {"preset": "paper"}, {"agent": "diffusion"}, {"agent": "decision-diffuser"}],
    ids=str,
)
def test_run_resumes_and_its_weights_act_on_the_cpu(options, observation, tmp_path):
    if "agent" not in options:
        (config := tmp_path / "short.toml").write_text(SHORT_ROUNDS)
        options = {**options, "config": config}
    run, device_options = tmp_path / "run", {"device": DEVICE, "workers": 1}
    assert pushgrasp.train(run, pushgrasp.Settings(steps=20, **device_options, **options))
    total_steps = read_description(run / STATE_FILE)["trainer"]["steps"] + 1
    assert pushgrasp.train(run, pushgrasp.Settings(steps=total_steps, **device_options), resume=True)
    assert read_description(run / STATE_FILE)["trainer"]["steps"] == total_steps
    assert observation.workspace.contains(load_policy(run, device="cpu").act(observation).position[:2])


def test_segmenter_trains(tmp_path):
    from pushgrasp.cli.main import main

    assert not main(["train-segmenter", "--out", str(tmp_path), "--steps", "20", "--device", DEVICE])
    assert pushgrasp.load_segmenter(tmp_path).classes == pushgrasp.load_segmenter().classes
