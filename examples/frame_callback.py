"""A node that loads the policy once and returns an action for each frame, as a ROS callback would.

`python examples/frame_callback.py --frames 20` runs it on rendered frames, with a stub in place of a robot.
In ROS, call `PickNode.handle_frame` from the subscriber of the synchronized color, depth and mask topics.
"""

import argparse
from collections.abc import Callable, Iterator

import numpy as np

import pushgrasp
from pushgrasp.sim.rendering import TriangleScene, render_frame

CAMERA = pushgrasp.Camera.looking_at(eye=(0.7, 0, 0.7), point=(0.5, 0, 0), up=(0, 0, 1), focal=615)


class PickNode:
    """Ranks the actions for each frame, and reports to the policy the one that was executed.

    `execute_action` receives a world-frame action. It returns True after the robot has executed it, and False
    if the robot did not move, for example because the motion planner found no path.
    """

    def __init__(self, camera: pushgrasp.Camera, execute_action: Callable[[pushgrasp.Action], bool]) -> None:
        self.camera, self.execute_action = camera, execute_action
        self.cell = pushgrasp.load_cell("table")  # or the path of your own cell file
        self.policy = pushgrasp.load_policy(cell=self.cell)

    def start_episode(self) -> None:
        """Clear the episode history. Call it for each new target."""
        self.policy.reset()

    def handle_frame(
        self, color: np.ndarray, depth: np.ndarray, mask: np.ndarray
    ) -> pushgrasp.RankedAction | None:
        """Return the executed candidate, or None. `depth` is in meters, and `mask` marks the target."""
        try:
            tabletop = pushgrasp.observe(pushgrasp.Frame(self.camera, color, depth), mask, cell=self.cell)
            prediction = pushgrasp.predict(tabletop, self.policy, top=5)
        except (pushgrasp.InputError, pushgrasp.NoActionError) as error:
            print(f"skipped the frame: {error}")
            return None
        for index, candidate in enumerate(prediction.candidates):
            if self.execute_action(candidate.action):
                prediction.record_execution(self.policy, index)
                return candidate
        prediction.discard(self.policy)
        return None


def render_messages(frame_count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the color, depth and target mask of `frame_count` different scenes."""
    for seed in range(frame_count):
        scene = pushgrasp.packed(np.random.default_rng(seed))
        frame = render_frame(TriangleScene.from_scene(scene), CAMERA)
        yield frame.color, frame.depth, frame.objects == scene.target


def is_within_wrist_range(action: pushgrasp.Action) -> bool:
    """Stand in for a robot that rejects some actions. A real one would move to `action.pose`."""
    return abs(action.pose[0, 0]) < 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=5, help="the number of frames")
    frame_count = parser.parse_args().frames
    node = PickNode(CAMERA, is_within_wrist_range)
    for index, message in enumerate(render_messages(frame_count)):
        node.start_episode()
        if (executed := node.handle_frame(*message)) is None:
            print(f"frame {index}: executed nothing")
        else:
            action = executed.action
            position = np.round(action.position, 3)
            print(f"frame {index}: executed a {action.primitive} at {position}, value {executed.value:.2f}")


if __name__ == "__main__":
    main()
