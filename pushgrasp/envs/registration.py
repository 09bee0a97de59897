"""Registration of the Gymnasium environments."""

import gymnasium

ENVIRONMENTS = {
    "pushgrasp/PushGrasp-v0": "pushgrasp.envs.pixels:PixelEnv",
    "pushgrasp/PushGraspContinuous-v0": "pushgrasp.envs.continuous:ContinuousEnv",
    "pushgrasp/PushOrGrasp-v0": "pushgrasp.envs.choosing:ChoosingEnv",
}


def register_environments() -> None:
    """Register `ENVIRONMENTS` for `gymnasium.make`, which imports an entry point on first use."""
    for name, entry_point in ENVIRONMENTS.items():
        if name not in gymnasium.registry:
            gymnasium.register(name, entry_point)
