"""Train Stable-Baselines3's PPO to select push or grasp, and compare it with DQAC on the same episodes."""

from dataclasses import dataclass

import tyro
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import pushgrasp
from pushgrasp.agents.mapping import MappingPolicy
from pushgrasp.evaluation.formatting import format_markdown_table, format_summary
from pushgrasp.evaluation.metrics import summarise
from pushgrasp.evaluation.rollout import run_episode
from pushgrasp.evaluation.runner import Runner
from pushgrasp.evaluation.settings import Setup


@dataclass(frozen=True)
class Options:
    steps: int = 1024
    """The number of training actions."""
    envs: int = 1
    """The number of environments. If it is more than 1, each runs in a subprocess."""
    rounds: int = 8
    """The number of test episodes for each of the eight tight scenes."""
    seed: int = 0


class PpoSelectorPolicy(pushgrasp.Policy):
    """The pipeline of the shipped agent, with a PPO `model` instead of DQAC as its primitive selector."""

    def __init__(self, pipeline: MappingPolicy, model: PPO) -> None:
        self.pipeline, self.model = pipeline, model

    def reset(self, seed: int = 0) -> None:
        self.pipeline.reset(seed)

    def decide(self, view: pushgrasp.Observation) -> pushgrasp.Decision:
        state = self.pipeline.evaluate_state(view, self.pipeline.history)
        primitive = int(self.model.predict(state.situation.features, deterministic=True)[0])
        if not state.situation.available[primitive]:
            primitive = int(state.situation.available.argmax())
        return self.pipeline.commit_action(state, primitive)


def main(options: Options) -> None:
    # The module prefix makes each subprocess import pushgrasp, which registers the environment.
    env_id, vec_env_class = (
        "pushgrasp:pushgrasp/PushOrGrasp-v0",
        SubprocVecEnv if options.envs > 1 else DummyVecEnv,
    )
    env = make_vec_env(env_id, options.envs, options.seed, vec_env_cls=vec_env_class)
    # Only the lift is rewarded, so the discount `gamma` is what favors short episodes.
    model = PPO(
        "MlpPolicy", env, 1e-3, max(128 // options.envs, 2), gamma=0.8, seed=options.seed, device="cpu"
    )
    model.learn(options.steps)
    env.close()

    rows = []
    with Runner(Setup(suite=("tight",), masks="exact")) as runner:
        for selector_name, policy in {
            "PPO": PpoSelectorPolicy(runner.policy, model),
            "DQAC": runner.policy,
        }.items():
            episodes = [(case, seed) for case in runner.cases for seed in range(options.rounds)]
            records = [run_episode(runner.task, policy, case, seed).to_json() for case, seed in episodes]
            rows.append({"chooser": selector_name, **format_summary(summarise(records))})
    print(format_markdown_table(rows))


if __name__ == "__main__":
    main(tyro.cli(Options))
