"""Minimal custom agents. Workers can import them as `fixed_agents:Name`."""

import sys

import numpy as np

import pushgrasp
from pushgrasp.core.pose import compute_approach

CUBE_SCENE = "pushgrasp-scene 1\ncube 0.55 0.04 0.025 0 0 0 target\n"


class WaitingAgent(pushgrasp.Policy):
    def reset(self, seed=0):
        pass

    def decide(self, observation):
        return pushgrasp.Decision(pushgrasp.Action("wait", (0.5, 0, 0.25), 0))


class CenterGraspAgent(WaitingAgent):
    def decide(self, observation):
        position = (*observation.target_centre, 0.01)
        return pushgrasp.Decision(pushgrasp.Action("grasp", position, 0.0, opening=0.07))


class BlockedPushAgent(WaitingAgent):
    """Starts a push along +x on top of the target, which blocks the approach."""

    def decide(self, observation):
        x, y = observation.target_centre
        return pushgrasp.Decision(pushgrasp.Action("push", (x, y, 0.005), 0.0, (x + 0.1, y, 0.005)))


class TiltedAgent(WaitingAgent):
    """Pushes through free space, removes nothing and then grasps the target, all at a tilt of 30°."""

    approach = tuple(compute_approach(30, np.pi / 2))

    def reset(self, seed=0):
        self.step_index = -1

    def decide(self, observation):
        x, y = observation.target_centre
        actions = [
            pushgrasp.Action(
                "push", (x - 0.05, y - 0.1, 0.015), 0.0, (x, y - 0.1, 0.015), approach=self.approach
            ),
            pushgrasp.Action("remove", (x, y - 0.1, 0.015), 0.0, approach=self.approach),
            pushgrasp.Action("grasp", (x, y + 0.005, 0.015), 0.0, approach=self.approach),
        ]
        self.step_index += 1
        return pushgrasp.Decision(actions[self.step_index])


class ExitsInDecide(WaitingAgent):
    """Calls `sys.exit(0)` in its second episode."""

    episode_count = 0

    def reset(self, seed=0):
        self.episode_count += 1

    def decide(self, observation):
        return sys.exit(0) if self.episode_count > 1 else super().decide(observation)


class ExitsInReset(WaitingAgent):
    def reset(self, seed=0):
        sys.exit(0)


class ExitsInConstructor(WaitingAgent):
    def __init__(self):
        sys.exit(0)
