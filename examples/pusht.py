"""Train the Diffusion Policy class on the human Push-T demonstrations, and score it in gym-pusht.

Needs the `pusht` extra, gym-pusht, and `pusht_cchi_v7_replay.zarr` from the authors of Diffusion Policy.
Points are complex numbers, x + iy, in the arena's pixels.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
import torch
import tyro

from pushgrasp.agents.diffusion_policy.horizon import RecedingHorizon
from pushgrasp.core.errors import PushGraspError
from pushgrasp.networks.diffusion.denoiser import Architecture, DenoiserConfig
from pushgrasp.networks.diffusion.policy import DiffusionPolicy, Horizons, StateEncoder
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.storage.dataset import DatasetReader
from pushgrasp.storage.results import write_result
from pushgrasp.storage.weights import WEIGHTS_FILE, load_module_state, load_tensors, save_tensors
from pushgrasp.training.optimizers import AveragedAdamW

HORIZONS = Horizons(observed=2, predicted=16, executed=8)
DENOISERS = {
    "unet": DenoiserConfig("unet", (64, 96), patch=4),
    "transformer": DenoiserConfig("transformer", (64, 64), patch=4),
}
SAMPLERS = (Sampler("ddpm", 100), Sampler("ddim", 10))
BATCH_SIZE = 256
ARENA_SIZE = 512
EPISODE_STEPS = 300
ARENA_CENTER, GOAL_ROTATION = 256 + 256j, np.exp(0.25j * np.pi)
CORNERS = torch.tensor([-60, 60, -60 + 30j, 60 + 30j, -15 + 30j, 15 + 30j, -15 + 120j, 15 + 120j])
"""The keypoints: the T's corners, in its own frame."""
MAX_TARGET_DISTANCE = 300.0
"""The maximum distance of a plan's targets from the agent, in pixels."""
FEATURE_COUNT = 52


@dataclass(frozen=True)
class Options:
    data: Path
    """The Zarr directory of the demonstrations."""
    out: Path
    """The output directory for the weights and scores.json. Existing weights are scored without training."""
    denoiser: Architecture = "unet"
    minutes: float = 3.0
    """The training budget, in CPU time on one thread."""
    starts: int = 50
    """The number of scored episodes."""
    seed: int = 0
    first_start: int = 100_000
    """The seed of the first scored episode."""


def convert_states_to_points(states: np.ndarray) -> torch.Tensor:
    """Convert (..., 5) [agent x, y, block x, y, angle] to complex (..., 3) [agent, block, rotation]."""
    agent, block = states[..., 0] + 1j * states[..., 1], states[..., 2] + 1j * states[..., 3]
    return torch.tensor(np.stack([agent, block, np.exp(1j * states[..., 4])], -1), dtype=torch.complex64)


def mirror_points(points: torch.Tensor) -> torch.Tensor:
    """Reflect `points` about the goal's axis, a diagonal of the arena. The task is invariant to this."""
    return ARENA_CENTER - 1j * (points - ARENA_CENTER).conj()


def compute_features(history: torch.Tensor, goal_noise: torch.Tensor | float = 0.0) -> torch.Tensor:
    """Return (B, To, FEATURE_COUNT) features of (B, To, 3) points: keypoints relative to agent and goal.

    Vectors are in the block's frame, so the features of a contact are invariant to the block's pose. Each
    also has a magnified, saturating copy, because errors of a few pixels determine the score.
    """
    agent, block, rotation = history[..., None].unbind(2)
    inverse_rotation = rotation[:, -1:].conj()
    keypoints = block + rotation * CORNERS
    from_agent = (keypoints - agent) * inverse_rotation
    to_goal = ((ARENA_CENTER + GOAL_ROTATION * CORNERS - keypoints) * inverse_rotation)[..., [0, 1, 6, 7]]
    to_goal = to_goal + goal_noise * to_goal.abs().mean(2, keepdim=True)
    vectors = [
        from_agent[..., :1] / 80,
        2 * from_agent / (from_agent.abs() + 25),
        2 * from_agent / (from_agent.abs() + 10) * torch.exp(-from_agent.abs() / 40),
        to_goal / 100,
        2 * to_goal / (to_goal.abs() + 15),
        (agent - agent[:, -1:]) * inverse_rotation / 10,
    ]
    return torch.view_as_real(torch.cat(vectors, 2)).flatten(2)


def encode_plan(targets: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Encode (B, Tp) `targets` as (B, Tp, 2) companded offsets from the agent, in the block's frame."""
    offsets = (targets - points[:, :1]) * points[:, 2:].conj() / MAX_TARGET_DISTANCE
    return torch.view_as_real(offsets / (offsets.abs() + 0.15) * 1.15).clamp(-1, 1)


def decode_plan(plan: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    """Invert `encode_plan`, with the (B, 3) current `points`."""
    offsets = torch.view_as_complex(plan.contiguous())
    offsets = 0.15 * offsets / (1.15 - offsets.abs().clamp(max=1)) * MAX_TARGET_DISTANCE
    return points[:, :1] + offsets * points[:, 2:]


def train_policy(policy: DiffusionPolicy, options: Options) -> DiffusionPolicy:
    episodes = DatasetReader(options.data, {"state": (5,), "action": (2,)}).read()
    histories = convert_states_to_points(episodes.arrays["state"])[
        episodes.get_window_indices(range(1 - HORIZONS.observed, 1))
    ]
    targets = torch.view_as_complex(torch.tensor(episodes.arrays["action"], dtype=torch.float32))
    targets = targets[episodes.get_window_indices(range(HORIZONS.predicted))]
    mirrored = torch.cat([mirror_points(histories[..., :2]), 1j * histories[..., 2:].conj()], 2)
    histories, targets = torch.cat([histories, mirrored]), torch.cat([targets, mirror_points(targets)])

    optimizer, start_time = AveragedAdamW(policy, learning_rate=3e-3, weight_decay=0.1), time.process_time()
    mean_loss = 0.0
    while (progress := (time.process_time() - start_time) / (60 * options.minutes)) < 1:
        indices = torch.randint(len(targets), (BATCH_SIZE,))
        history = histories[indices]
        # Perturb the agent's position but not its targets, so that the policy learns to correct errors.
        history[..., 0] += 3 * torch.randn(BATCH_SIZE, 1, dtype=torch.complex64)
        history[..., 0] += 1 * torch.randn(BATCH_SIZE, HORIZONS.observed, dtype=torch.complex64)
        goal_noise = 0.1 * torch.randn(BATCH_SIZE, 1, 1, dtype=torch.complex64)
        loss = policy.compute_loss(
            compute_features(history, goal_noise), encode_plan(targets[indices], history[:, -1])
        )
        optimizer.update(loss, progress)
        mean_loss += loss.item() / 1000
        if optimizer.update_count % 1000 == 0:
            print(f"{progress:4.0%}  {optimizer.update_count} updates  loss {mean_loss:.4f}", flush=True)
            mean_loss = 0.0
    return optimizer.average


def evaluate_policy(policy: DiffusionPolicy, sampler: Sampler, options: Options) -> np.ndarray:
    """Return the maximum reward of each episode. The episodes run in lockstep, as one batch."""
    generator = torch.Generator().manual_seed(options.seed)

    def plan_actions(observations: list[np.ndarray]) -> list[np.ndarray]:
        history = convert_states_to_points(np.stack(observations, 1))
        targets = decode_plan(policy.plan(compute_features(history), sampler, generator), history[:, -1])
        return list(torch.view_as_real(targets.T).clamp(0, ARENA_SIZE).numpy())

    envs = [gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="state") for _ in range(options.starts)]
    states = np.array([env.reset(seed=options.first_start + index)[0] for index, env in enumerate(envs)])
    best_rewards = np.zeros(options.starts)
    controller = RecedingHorizon(HORIZONS, plan_actions)
    for _ in range(EPISODE_STEPS):
        actions = controller.step(states.copy())
        for index in np.flatnonzero(best_rewards < 1):
            states[index], reward, *_ = envs[index].step(actions[index])
            best_rewards[index] = max(best_rewards[index], float(reward))
    return best_rewards


def main(options: Options) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(options.seed)
    encoder = StateEncoder(HORIZONS.observed, FEATURE_COUNT)
    policy = DiffusionPolicy(encoder, 2, HORIZONS, DENOISERS[options.denoiser])
    weights, kind = options.out / WEIGHTS_FILE, f"pusht-{options.denoiser}"
    if not weights.exists():
        save_tensors(weights, kind, train_policy(policy, options).state_dict(), {"minutes": options.minutes})
    load_module_state(policy, load_tensors(weights, kind)[0], weights)
    scores = {}
    for sampler in SAMPLERS:
        name, best_rewards = f"{sampler.method}-{sampler.steps}", evaluate_policy(policy, sampler, options)
        scores[name] = {"mean_best_reward": best_rewards.mean(), "best_rewards": best_rewards.tolist()}
        standard_error = best_rewards.std() / len(best_rewards) ** 0.5
        print(f"{name}: {best_rewards.mean():.3f} ± {standard_error:.3f} (standard error)", flush=True)
    write_result(options.out, {"scores.json": json.dumps(scores, indent=1)})


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, description=__doc__))
    except PushGraspError as error:
        raise SystemExit(f"error: {error}") from None
